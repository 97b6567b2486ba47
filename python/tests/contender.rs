//! `contender CONFIG LEDGER ROUNDS` takes the lock `shared`, and notes each hold in the ledger.

use std::io::Write;
use std::time::Duration;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, config, ledger, rounds] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: contender CONFIG LEDGER ROUNDS".into());
    };
    let settings = redfence::Settings::from_file(config)?;
    let client = redfence::blocking::ClientBuilder::from_settings(settings).build()?;
    let mut ledger = std::fs::File::options().append(true).open(ledger)?;
    for _ in 0..rounds.parse()? {
        let guard = client.mutex("shared").lock()?;
        ledger.write_all(format!("in rust {}\n", guard.token()).as_bytes())?;
        std::thread::sleep(Duration::from_millis(2));
        ledger.write_all(format!("out rust {}\n", guard.token()).as_bytes())?;
        guard.release()?;
    }
    Ok(())
}
