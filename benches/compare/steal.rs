//! How much CPU time the host of a virtual machine withholds: the `st` of top. Linux only.

const WORTH_A_WARNING: f64 = 0.05;

/// Ticks since boot, over all cores.
pub struct Ticks {
    all: u64,
    stolen: u64,
}

impl Ticks {
    pub fn now() -> Self {
        let stat = std::fs::read_to_string("/proc/stat").unwrap_or_default();
        let mut fields = stat.split_whitespace().skip(1).map(|it| it.parse().unwrap_or(0));
        let states @ [.., stolen]: [u64; 8] = std::array::from_fn(|_| fields.next().unwrap_or(0));
        Self { all: states.iter().sum(), stolen }
    }

    /// The share that was withheld since this reading, if it is enough to distort figures.
    pub fn stolen_since(&self) -> Option<f64> {
        let now = Self::now();
        let stolen = now.stolen.saturating_sub(self.stolen) as f64;
        let share = stolen / now.all.saturating_sub(self.all).max(1) as f64;
        (share >= WORTH_A_WARNING).then_some(share)
    }
}
