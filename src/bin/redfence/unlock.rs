//! `redfence unlock`.

use redfence::{Client, HolderInfo, Inspection};

use crate::args::Unlock;
use crate::exit::{self, Failure};
use crate::stderr::say;
use crate::summary::who;
use crate::values::tidy;

pub async fn unlock(client: &Client, args: &Unlock) -> Result<u8, Failure> {
    let (name, owner) = (&args.name, args.if_owner.as_deref().map(tidy));
    let was_held = match (args.revoke, owner) {
        (true, Some(owner)) => client.revoke_if(name, owner).await?,
        (true, None) => client.revoke(name).await?,
        (false, Some(owner)) => client.force_unlock_if(name, owner).await?,
        (false, None) => client.force_unlock(name).await?,
    };
    if was_held {
        let is_kept = |lock: Inspection| lock.holders().iter().any(HolderInfo::is_min_hold);
        if args.revoke && client.inspect(name).await.is_ok_and(is_kept) {
            say(&format!("{name:?} stays taken for a minimum hold, which only --force ends"));
        }
        return Ok(exit::OK);
    }
    if owner.is_some() {
        let lock = client.inspect(name).await?;
        if lock.is_held() {
            let message =
                format!("{name:?} was left alone, as it has another owner: {}", who(&lock));
            return Err(Failure::new(exit::BUSY, message));
        }
    }
    say(&format!("{name:?} was not held; if it should be, check the name and --prefix"));
    Ok(exit::OK)
}
