//! The real clocks.
//!
//! A holder that counts too slowly trusts its lease for too long. A watcher, which times a crashed
//! holder's lease, ends it too early if it counts too fast. A time daemon may speed the usual
//! monotonic clock up or slow it down by 8%, so on Linux each side has a clock that errs only to
//! its safe side. On other systems the drift allowance is larger instead.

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

/// The holder's clock. It advances with whichever is faster at the moment: the unslewed clock, or
/// `CLOCK_BOOTTIME`, which a time daemon adjusts and which counts through suspend. So it is the
/// unslewed time, plus all that `CLOCK_BOOTTIME` has ever gained on that.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) fn now() -> Moment {
    use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::SeqCst};
    /// How far `CLOCK_BOOTTIME` was last seen ahead of the unslewed clock, in microseconds.
    /// `GAINED` is the sum of all increases of this gap; decreases are ignored.
    static GAP: AtomicI64 = AtomicI64::new(0);
    static GAINED: AtomicU64 = AtomicU64::new(0);
    /// A change of the gap by this many microseconds may be just the time between two readings.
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
