//! The real clocks.
//!
//! A holder must never count too slowly, and a watcher never too fast. A time daemon may slew the
//! usual monotonic clock by 8% either way, so on Linux each side has a clock that errs to its safe side.
//! Elsewhere the drift allowance is larger instead.

use crate::proto::Moment;
use std::time::Duration;

fn moment(uptime: Duration) -> Moment {
    Moment::from_micros(u64::try_from(uptime.as_micros()).unwrap_or(u64::MAX))
}

#[cfg(unix)]
fn read(clock: rustix::time::ClockId) -> Moment {
    moment(Duration::try_from(rustix::time::clock_gettime(clock)).unwrap_or_default())
}

/// The watcher's clock: the hardware's own rate, standing still during suspend.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) fn unslewed() -> Moment {
    read(rustix::time::ClockId::MonotonicRaw)
}

/// The holder's clock: at each moment the faster of the unslewed one and the system's, which
/// counts through suspend.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) fn now() -> Moment {
    use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::SeqCst};
    /// In microseconds: how far the system's clock was last seen ahead, and all that it has gained.
    static GAP: AtomicI64 = AtomicI64::new(0);
    static GAINED: AtomicU64 = AtomicU64::new(0);
    /// A smaller change of the gap may be the time between two readings.
    const NOISE: u64 = 100;

    loop {
        let (known, gained, raw) = (GAP.load(SeqCst), GAINED.load(SeqCst), unslewed().as_micros());
        let gap = read(rustix::time::ClockId::Boottime).as_micros().wrapping_sub(raw).cast_signed();
        if gap.abs_diff(known) <= NOISE {
            return Moment::from_micros(raw.saturating_add(gained));
        }
        // The thread may have been interrupted between the two readings.
        let blur = unslewed().as_micros().saturating_sub(raw);
        if gap.abs_diff(known) <= NOISE + blur {
            return Moment::from_micros(raw.saturating_add(blur).saturating_add(gained));
        }
        if blur <= 10 * NOISE && GAP.load(SeqCst) == known {
            let gain = gap.saturating_sub(known).max(0).cast_unsigned();
            GAINED.fetch_max(gained.saturating_add(gain), SeqCst);
            GAP.store(gap, SeqCst);
        }
    }
}

/// Unlike `Instant`, this counts through suspend on macOS.
#[cfg(all(unix, not(any(target_os = "linux", target_os = "android"))))]
pub(super) fn now() -> Moment {
    read(rustix::time::ClockId::Monotonic)
}

#[cfg(not(unix))]
pub(super) fn now() -> Moment {
    static START: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();
    moment(START.get_or_init(std::time::Instant::now).elapsed())
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(super) use now as unslewed;
