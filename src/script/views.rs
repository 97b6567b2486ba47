//! A view as the nodes store it, and what `views.lua` reports.

use crate::config::Endpoint;
use crate::proto::views::{Member, View};
use crate::resp::{self, NodeError, printable};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use redis::Value;
use std::time::Duration;

const NOT_IN_AN_ADDRESS: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'=').add(b'?');

/// The views on one node.
#[derive(Default)]
pub(crate) struct Listed {
    pub(crate) views: Vec<ListedView>,
    /// Why the list may lack some, or the client's own was not stored.
    pub(crate) problem: Option<NodeError>,
}

pub(crate) struct ListedView {
    pub(crate) view: View,
    pub(crate) time_left: Duration,
    /// The ids and records of its latest clients, if they were asked for.
    pub(crate) clients: Vec<(String, String)>,
}

/// Its `max_ttl` in microseconds, and a word for each node: the address, `=` if that is reached or
/// else `?`, and the marker id if one is known.
pub(super) fn encode(view: &View) -> String {
    let member = |member: &Member| {
        let address = utf8_percent_encode(&member.address, NOT_IN_AN_ADDRESS);
        let id = member.id.map(|id| format!("{id:016x}")).unwrap_or_default();
        format!(" {address}{}{id}", if member.reached { '=' } else { '?' })
    };
    format!("{}{}", view.max_ttl.as_micros(), view.members.iter().map(member).collect::<String>())
}

/// What a seal calls the view's list. It leaves out the ids, which a new client does not know of
/// a node that is out.
pub(super) fn list_digest(view: &View) -> String {
    let addresses: Vec<_> = view.members.iter().map(|member| member.address.as_str()).collect();
    redis::Script::new(&addresses.join("\n")).get_hash().to_owned()
}

fn decode(text: &str) -> Option<View> {
    let member = |word: &str| {
        let (address, id) = word.split_once(['=', '?'])?;
        Some(Member {
            address: printable(&percent_decode_str(address).decode_utf8_lossy()),
            id: if id.is_empty() { None } else { Some(u64::from_str_radix(id, 16).ok()?) },
            reached: word.contains('='),
        })
    };
    let (max_ttl, members) = text.split_once(' ')?;
    let members: Vec<_> = members.split(' ').map(member).collect::<Option<_>>()?;
    let max_ttl = Duration::from_micros(max_ttl.parse().ok()?);
    let is_possible =
        members.len() <= crate::config::MOST_NODES && max_ttl <= crate::config::LONGEST_MAX_TTL;
    is_possible.then_some(View { members, max_ttl })
}

pub(super) fn read(reply: &Value, endpoint: &Endpoint) -> Option<Listed> {
    let Value::Array(items) = reply else { return None };
    let (problem, entries) = items.split_first()?;
    let views: Vec<_> = entries.iter().filter_map(listed_view).collect();
    let foreign = || {
        NodeError::misconfigured(
            "has a value in the key redfence:views that this client cannot read; delete that key",
        )
    };
    let problem = match resp::text(problem)?.as_str() {
        "" if views.len() == entries.len() => None,
        "" | "foreign" => Some(foreign()),
        "full" => Some(NodeError::passing(
            "has no room for this client's list of nodes beside 64 others; give all clients one list",
        )),
        error => Some(NodeError::answered(endpoint, error)),
    };
    Some(Listed { views, problem })
}

fn listed_view(entry: &Value) -> Option<ListedView> {
    let Value::Array(fields) = entry else { return None };
    let ([text, left], clients) = fields.split_first_chunk()?;
    let client =
        |[id, record]: &[Value; 2]| Some((printable(&resp::text(id)?), resp::text(record)?));
    Some(ListedView {
        view: decode(&resp::text(text)?)?,
        time_left: Duration::from_millis(resp::natural(left)?),
        clients: clients.as_chunks().0.iter().filter_map(client).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_address_stays_one_word() {
        let member = |address: &str, id, reached| Member { address: address.into(), id, reached };
        let members = vec![
            member("a:1", Some(10), true),
            member("/run/a b=?%.sock", Some(11), false),
            member("[::1]:3", None, false),
        ];
        let view = View { members, max_ttl: Duration::from_secs(1) };
        let text =
            "1000000 a:1=000000000000000a /run/a%20b%3D%3F%25.sock?000000000000000b [::1]:3?";
        assert_eq!((encode(&view).as_str(), decode(text)), (text, Some(view)));
    }

    #[test]
    fn a_view_that_no_client_can_have_is_not_read() {
        let crowd = format!("1{}", " a?".repeat(65));
        for text in ["", "1", "1 ", "1 a", "1 a=x", "x a?", "9000000000000000 a?", &crowd] {
            assert_eq!(decode(text), None, "{text}");
        }
    }
}
