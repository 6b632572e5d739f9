//! Spreading failure domains over indexes.

use std::collections::BTreeMap;

/// The domain of each index, given the one that it is in now. No two domains' shares differ by more than one, and
/// as few indexes move as that allows. Earlier ones have the first claim to stay.
pub(crate) fn spread<'a>(domains: &[&'a str], present: &[Option<&str>]) -> Vec<Option<&'a str>> {
    let mut shares: BTreeMap<&'a str, usize> = domains.iter().map(|domain| (*domain, 0)).collect();
    let Some(fair) = present.len().checked_div(shares.len()) else { return vec![None; present.len()] };
    let mut extras = present.len() % shares.len();

    let mut keep = |domain: Option<&str>| {
        let (name, share) = shares.iter_mut().find(|(name, _)| Some(**name) == domain)?;
        if *share >= fair {
            extras = extras.checked_sub(1).filter(|_| *share == fair)?;
        }
        *share += 1;
        Some(*name)
    };
    let kept: Vec<Option<&'a str>> = present.iter().copied().map(&mut keep).collect();
    let mut emptiest = || {
        let (name, share) = shares.iter_mut().min_by_key(|(_, share)| **share)?;
        *share += 1;
        Some(*name)
    };
    kept.into_iter().map(|domain| domain.or_else(&mut emptiest)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each domain, and `-` for none.
    fn spread_letters(domains: &str, present: &str) -> String {
        let letters = |text: &'_ str| text.chars().map(String::from).collect::<Vec<_>>();
        let (domains, present) = (letters(domains), letters(present));
        let domains: Vec<&str> = domains.iter().map(String::as_str).collect();
        let present: Vec<Option<&str>> = present.iter().map(|name| (name != "-").then_some(name.as_str())).collect();
        spread(&domains, &present).into_iter().map(|domain| domain.unwrap_or("-")).collect()
    }

    #[test]
    fn indexes_move_only_to_even_the_spread() {
        for (domains, present, expected) in [
            ("", "ab-", "---"),
            ("cba", "---", "abc"),
            ("abc", "cab", "cab"),
            ("abc", "aaa", "abc"),
            ("abc", "aab", "acb"),
            ("ab", "bba", "bba"),
            ("ab", "abc", "aba"),
            ("abcd", "dcb", "dcb"),
            ("abc", "aabb-", "aabbc"),
            ("abcd", "aabbc", "aabdc"),
        ] {
            assert_eq!(spread_letters(domains, present), expected, "{present} over {domains}");
        }
    }

    #[test]
    fn the_spread_is_even_and_survives_each_of_its_own_moves() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let domains = &"abcde"[..rng.usize(1..=5)];
            let mut present: Vec<u8> = (0..rng.usize(1..=7)).map(|_| b"abcdef-"[rng.usize(..7)]).collect();
            let wanted = spread_letters(domains, str::from_utf8(&present).unwrap());
            let shares: Vec<usize> = domains.chars().map(|domain| wanted.matches(domain).count()).collect();
            assert!(shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1, "{wanted} over {domains}");
            let mut order: Vec<usize> = (0..present.len()).collect();
            rng.shuffle(&mut order);
            for index in order {
                let before = spread_letters(domains, str::from_utf8(&present).unwrap());
                let is_placed = |spread: &str, at: usize, present: &[u8]| spread.as_bytes()[at] == present[at];
                let placed: Vec<usize> = (0..present.len()).filter(|&at| is_placed(&before, at, &present)).collect();
                present[index] = before.as_bytes()[index];
                let after = spread_letters(domains, str::from_utf8(&present).unwrap());
                assert!(
                    placed.into_iter().chain([index]).all(|at| is_placed(&after, at, &present)),
                    "{before} {after}"
                );
            }
        }
    }
}
