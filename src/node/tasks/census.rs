//! Census: count etcd's members, for as long as they are not simply the set's nodes.

use std::task::Poll;

use crate::node::{Error, Node, etcd};
use crate::protocol::{Census, EtcdReport, Headcount, Outcome, Report};

/// Ready once the count is other than the controller knows, so that no request is made while nothing changes.
pub fn census(node: &Node, order: &Census) -> Result<Poll<Report>, Error> {
    let is_news = |it: &Headcount| (it.voters, it.outside(order.nodes)) != (order.voters, order.outside);
    let headcount = etcd::headcount(node)?.filter(is_news);
    let etcd = Some(EtcdReport { headcount, ..EtcdReport::default() });
    Ok(headcount.map_or(Poll::Pending, |_| Poll::Ready(Report { etcd, ..Report::bare(Outcome::Concluded) })))
}
