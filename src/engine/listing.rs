//! Finding the names that are locked, by walking the nodes' records a few at a time.

use super::errors;
use super::parts::Engine;
use crate::error::Result;
use crate::nodes::Nodes;
use crate::proto::quorum::set_of;
use crate::resp::NodeError;
use crate::script::query::{Finding, HeldName, NameFilter, Query};
use crate::script::{Answer, Op};
use crate::sync::Lock;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Ends the walk of a node whose cursor never returns to 0. At 200 fields of the node's hash per
/// step, it is enough for 200 million.
const MOST_STEPS: usize = 1 << 20;

/// One page of a listing: the first `most` names that sort after `after`. Nodes give names in no
/// order, and some twice.
pub(crate) struct FirstNames {
    after: String,
    most: usize,
    pub(crate) names: BTreeSet<String>,
    /// Whether there are later ones.
    pub(crate) has_more: bool,
}

impl FirstNames {
    pub(crate) fn new(after: &str, most: usize) -> Self {
        Self { after: after.to_owned(), most, names: BTreeSet::new(), has_more: false }
    }

    fn add(&mut self, name: String) {
        if name > self.after && self.names.insert(name) && self.names.len() > self.most {
            self.names.pop_last();
            self.has_more = true;
        }
    }
}

impl Engine {
    /// Waits until a quorum serves, or every node has been tried. A hung minority does not hold
    /// that up.
    pub(crate) async fn find_nodes(&self) -> Result<()> {
        self.discovery.seek(|| self.nodes.table.has_quorum()).await;
        errors::refusal(&self.nodes, false).map_or(Ok(()), Err)
    }

    /// The `count` names that one node has held longest, and the `count` with the longest queues.
    pub(crate) async fn rank(
        &self,
        filter: &Arc<NameFilter>,
        count: usize,
    ) -> Result<BTreeSet<String>> {
        let (nodes, found) = (&*self.nodes, Lock::new(BTreeSet::new()));
        self.find_nodes().await?;
        let node =
            Some(nodes.table.serving()).filter(|it| *it != 0).unwrap_or(nodes.table.connected());
        let add =
            |HeldName { name, held_for, places }| _ = found.lock().insert((held_for, places, name));
        if node == 0
            || walk(nodes, node.trailing_zeros() as usize, filter, count as u64, add).await.is_err()
        {
            return Err(errors::not_ready(nodes, &filter.spec));
        }
        let found = std::mem::take(&mut *found.lock());
        let mut wanted: Vec<_> = found.iter().filter(|(_, places, _)| *places > 0).collect();
        wanted.sort_by_key(|(_, places, _)| *places);
        let names = found.iter().rev().take(count).chain(wanted.into_iter().rev().take(count));
        Ok(names.map(|(.., name)| name.clone()).collect())
    }

    /// Adds the names that have a record on some node. It ends once a quorum of serving nodes has
    /// been walked, since a lock that is held throughout is on one of those. A node in quarantine
    /// may have forgotten it.
    pub(crate) async fn scan(
        &self,
        filter: &Arc<NameFilter>,
        found: &Lock<FirstNames>,
    ) -> Result<()> {
        let nodes = &*self.nodes;
        self.find_nodes().await?;
        let add = |held: HeldName| found.lock().add(held.name);
        let mut walks: FuturesUnordered<_> = (0..nodes.count())
            .map(|node| async move { (node, walk(nodes, node, filter, 0, add).await) })
            .collect();
        let mut answers = vec![Answer::Pending; nodes.count()];
        while let Some((node, outcome)) = walks.next().await {
            if let Some(answer) = answers.get_mut(node) {
                *answer = outcome.map_or_else(Answer::Failed, |()| Answer::Done);
            }
            let walked = set_of(answers.iter().map(|it| matches!(it, Answer::Done)));
            if nodes.table.quorum().is_met_by(walked & nodes.table.serving()) {
                return Ok(());
            }
        }
        Err(match nodes.table.has_quorum() {
            true => errors::no_quorum(nodes, &filter.spec, &answers),
            false => errors::not_ready(nodes, &filter.spec),
        })
    }
}

/// One step at a time, so that the node serves others in between.
async fn walk(
    nodes: &Nodes,
    node: usize,
    filter: &Arc<NameFilter>,
    ranks: u64,
    add: impl Fn(HeldName),
) -> Result<(), NodeError> {
    let mut cursor = 0;
    for _ in 0..MOST_STEPS {
        let step = Op::Query(Query::Scan { filter: filter.clone(), cursor, ranks }.into());
        let finding = match nodes.ask_one(node, step).await {
            Answer::Seen(finding) => *finding,
            Answer::Failed(error) => return Err(error),
            _ => return Err(NodeError::garbled()),
        };
        let Finding::Names(names, next) = finding else { return Err(NodeError::garbled()) };
        names.into_iter().for_each(&add);
        if next == 0 {
            return Ok(());
        }
        cursor = next;
    }
    Err(NodeError::passing("has too many locks to list"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_of_any_size_give_each_name_once_and_in_order() {
        for most in 1..=6 {
            let (mut all, mut has_more) = (Vec::<String>::new(), true);
            while has_more {
                let mut window = FirstNames::new(all.last().map_or("", String::as_str), most);
                "daecbadbe".chars().for_each(|name| window.add(name.into()));
                assert!((1..=most).contains(&window.names.len()));
                has_more = window.has_more;
                all.extend(window.names);
            }
            assert_eq!(all.concat(), "abcde");
        }
    }
}
