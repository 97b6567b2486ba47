//! What is wrong with a node's clock, in words, and when to report it.

use super::info::NodeInfo;
use crate::config::Config;
use crate::observe;
use crate::proto::Moment;
use crate::proto::clock_watch::Sample;
use std::time::Duration;

/// What a probe has shown of a clock, to be reported once the table is unlocked.
pub(super) struct News {
    node: String,
    offset: i64,
    rate: Option<f64>,
    faults: Vec<(&'static str, String)>,
}

impl News {
    pub(super) fn report(self) {
        observe::node_clock(&self.node, self.offset, self.rate);
        self.faults.iter().for_each(|(kind, text)| observe::clock_fault(&self.node, kind, text));
    }
}

/// Takes note of a reading of the clock of `node`. `median` is the nodes' median offset.
pub(super) fn note(
    infos: &mut [NodeInfo],
    node: usize,
    sample: Sample,
    median: i64,
    config: &Config,
) -> Option<News> {
    let info = infos.get_mut(node)?;
    if info.clock.add(sample, |span| config.drift.allowance(span)) {
        info.clock_faults.retain(|kind| *kind != "leap");
    }
    let mut faults = faults(infos.get(node)?, infos, median, config, sample.received);
    let info = infos.get_mut(node)?;
    let kinds = faults.iter().map(|(kind, _)| *kind).collect();
    let reported = std::mem::replace(&mut info.clock_faults, kinds);
    faults.retain(|(kind, _)| !reported.contains(kind));
    let offset = info.offset?.saturating_sub(median);
    Some(News { node: info.label.clone(), offset, rate: info.clock.rate, faults })
}

/// Each fault that the clock of `info` has now: its kind, and a sentence for after the address.
pub(crate) fn faults(
    info: &NodeInfo,
    all: &[NodeInfo],
    median: i64,
    config: &Config,
    now: Moment,
) -> Vec<(&'static str, String)> {
    let (watch, mut faults) = (&info.clock, Vec::new());
    let size = |micros: i64| Duration::from_micros(micros.unsigned_abs());
    if let Some(rate) = watch.rate.filter(|_| watch.strays) {
        let (percent, way) = ((rate - 1.0).abs() * 100.0, if rate > 1.0 { "fast" } else { "slow" });
        faults.push((
            "rate",
            format!(
                "has a clock that runs {percent:.1}% {way} against this client's; locks stay exclusive, \
                 but check both machines' time service"
            ),
        ));
    }

    if let Some((_, leap)) = watch.leap.filter(|(seen, _)| now - *seen <= config.max_ttl) {
        let (size, way) = (size(leap), if leap > 0 { "ahead" } else { "back" });
        let text = format!("has a clock that leapt {way} by {size:.1?} against this client's");
        faults.push(("leap", text));
    }
    // An offset and the median are each uncertain by a round trip, so the limit allows for two. No
    // offset is judged until three nodes have answered, or all if there are fewer.
    let trips = || all.iter().filter_map(|info| Some(info.probe.as_ref()?.latency));
    let limit = config.max_ttl / 4 + trips().max().unwrap_or_default() * 2;
    let offset = info.offset.filter(|_| trips().count() > all.len().min(3) - 1);
    if let Some(offset) = offset.map(|it| it.saturating_sub(median)).filter(|it| size(*it) > limit)
    {
        let (size, way) = (size(offset), if offset > 0 { "ahead of" } else { "behind" });
        faults.push(("offset", format!("has a clock that is {size:.1?} {way} the other nodes'")));
    }
    faults
}
