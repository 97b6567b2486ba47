//! A stranger's first program: takes a lock twice on the nodes in `REDFENCE_NODES`.

use std::error::Error;
use std::time::Duration;

fn main() -> Result<(), Box<dyn Error>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let client = redfence::Client::builder([std::env::var("REDFENCE_NODES")?]).build()?;
        // The nodes are new, and this program is their operator too. A service would not call it.
        client.init().await?;
        let order = client.mutex("order:42");
        let first = order.lock_timeout(Duration::from_secs(20)).await?;
        assert!(order.try_lock().await?.is_none(), "a held lock was granted");
        let first_token = first.token();
        first.release().await?;
        let second = order.lock_timeout(Duration::from_secs(20)).await?;
        assert!(second.token() > first_token);
        println!("took the lock with tokens {first_token} and {}", second.token());
        Ok(second.release().await?)
    })
}
