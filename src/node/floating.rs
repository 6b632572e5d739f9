//! Virtual addresses, which keepalived and kube-vip move from node to node.

use std::net::IpAddr;

use super::Node;
use crate::revision::Rendered;

/// Whether the node has an address, other than its own, that the pod or one of its files names.
pub(super) fn holds_address(node: &Node, rendered: &Rendered) -> bool {
    let mut held = node.host.added_addresses();
    held.retain(|address| !address.is_loopback() && Some(*address) != node.site.node_ip);
    if held.is_empty() {
        return false;
    }
    let files = rendered.content.files().map(|(_, bytes)| String::from_utf8_lossy(bytes));
    let mut texts = files.chain([rendered.pod.to_string().into()]);
    texts.any(|text| addresses_in(&text).any(|named| held.contains(&named)))
}

fn addresses_in(text: &str) -> impl Iterator<Item = IpAddr> {
    let words = text.split(|letter: char| !letter.is_ascii_hexdigit() && !".:".contains(letter));
    // An IPv4 address may have a port after it.
    words.filter_map(|word| word.parse().ok().or_else(|| word.split(':').find_map(|part| part.parse().ok())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_whole_in_any_spelling() {
        let text = r#"{ 192.0.2.10/24 dev eth0 } bind 192.0.2.100:443 "value":"2001:DB8:0::1" [2001:db8::2]:1 v1.2.3"#;
        let found: Vec<String> = addresses_in(text).map(|address| address.to_string()).collect();
        assert_eq!(found, ["192.0.2.10", "192.0.2.100", "2001:db8::1", "2001:db8::2"]);
    }
}
