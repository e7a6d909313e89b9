//! The rules of the choice, as stories. A step has a letter for each of the backends `a`, `b` and so on:
//!
//! `P` passes, `r` answers as a replica, `x` fails, `D` passes and drains, `B` passes and is a backup, `.` is pending,
//! `p` passed under an earlier process, `L` passes and has left DNS, `?` is behind a name without addresses, and a space
//! is not listed.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use proptest::prelude::*;

use super::{Activation, Candidate, Choice, Obstacle, Record, Selection};
use crate::probe::{ProbeResult, Readiness};

fn address(index: usize) -> SocketAddr {
    // Later backends have lower addresses, so the spec's order is not theirs.
    format!("192.0.2.{}:5432", 9 - index).parse().unwrap()
}

#[derive(Default)]
struct Story {
    follows_primary: bool,
    record: Option<Record>,
    published: BTreeSet<SocketAddr>,
}

impl Story {
    fn of_primaries() -> Self {
        Self {
            follows_primary: true,
            ..Self::default()
        }
    }

    fn step(&mut self, letters: &str, request: Option<&str>) -> Choice {
        let result = |letter| ProbeResult {
            readiness: match letter {
                'r' => Readiness::OtherRole(None),
                'x' => Readiness::Failing(None),
                '.' => Readiness::Pending,
                _ => Readiness::Ready,
            },
            is_confirmed: !".p".contains(letter),
            ..ProbeResult::default()
        };
        let results = Vec::from_iter(letters.chars().map(result));
        let listed = letters
            .char_indices()
            .filter(|(_, letter)| !" ?".contains(*letter));
        let candidate = |(position, letter)| Candidate {
            address: address(position),
            result: &results[position],
            is_backup: letter == 'B',
            is_draining: letter == 'D',
            is_leaving: letter == 'L',
            position,
        };
        let selection = Selection {
            candidates: listed.map(candidate).collect(),
            of_other_family: BTreeSet::new(),
            denied: &BTreeSet::new(),
            published: &self.published,
            follows_primary: self.follows_primary,
            is_gathering: false,
            has_gaps: letters.contains('?'),
            request,
            target_port: 5432,
        };
        let choice = selection.choose(self.record.as_ref());
        self.record = Some(choice.record.clone());
        self.published = choice.serving.into_iter().collect();
        choice
    }

    /// Returns who has the traffic after each step, with `-` for none.
    fn run(&mut self, steps: &[&str]) -> String {
        let serving = |letters: &&str| {
            let serving = self.step(letters, None).serving;
            ('a'..='e')
                .zip(0..)
                .find(|(_, index)| serving == Some(address(*index)))
                .map_or('-', |(name, _)| name)
        };
        steps.iter().map(serving).collect()
    }
}

#[track_caller]
fn assert_primaries(steps: &[&str], expected: &str) {
    assert_eq!(Story::of_primaries().run(steps), expected, "{steps:?}");
}

#[test]
fn without_roles_the_first_that_passes_is_chosen_and_stays() {
    let steps = [
        "B.P", "BPP", "BxP", "BPP", "BPD", "Bxx", "BPP", "xxx", "BPP",
    ];
    assert_eq!(Story::default().run(&steps), "-bccbaa-a");
}

#[test]
fn traffic_follows_a_promotion_and_never_returns_to_the_former_primary() {
    assert_primaries(&["Pr", "xr", "xP", "PP", "Px", "PD", "PP"], "a-bb--b");
}

#[test]
fn the_active_backend_comes_back_unless_another_was_chosen() {
    assert_primaries(&["Pr", "xr", "Pr", "rr", "Pr", "PP", "rP"], "a-a-aab");
}

#[test]
fn a_former_primary_that_was_rebuilt_as_a_replica_can_be_promoted_again() {
    assert_primaries(&["Pr", "xP", "rP", "xP", "Px"], "abbba");
}

#[test]
fn a_server_that_has_never_been_a_replica_is_not_chosen() {
    assert_primaries(&["Px", "PP", "xP", " P"], "aa--");
    assert_primaries(&["P ", "PP", "xP"], "aa-");
    let mut story = Story::of_primaries();
    story.run(&["Px"]);
    assert_eq!(story.step("xP", None).obstacle, Some(Obstacle::NoSuccessor));
}

#[test]
fn of_several_successors_none_is_chosen_even_if_one_answers_first() {
    assert_primaries(&["Prr", "xPp", "xPP", "xrP"], "a--c");
}

#[test]
fn what_an_earlier_process_found_keeps_the_traffic_and_moves_none() {
    assert_primaries(&["Pr", "PP", "pp", "xp", "xP"], "aaa-b");
}

#[test]
fn a_new_address_succeeds_one_that_has_left_and_a_name_may_move_back() {
    assert_primaries(&["P ", "L.", " P", " P", ".L", "PL", "P "], "aabbbba");
    assert_primaries(&["P ", "PP", " P"], "aab");
}

#[test]
fn a_former_primary_that_drops_out_of_dns_for_a_while_is_not_new() {
    assert_primaries(&["Pr", "xP", " P", "PP", "P "], "abbb-");
    assert_primaries(&["Pr", "xP", "?P", "??", "P?"], "abb--");
    assert_primaries(&["P  ", " P ", "PP?", "P ?"], "abb-");
}

#[test]
fn where_dns_lists_only_live_servers_the_former_primary_does_not_take_a_stalled_ones_place() {
    assert_primaries(&["Pr", " r", " P", "??", "P ", "PP"], "a-b--b");
    assert_primaries(&["Pr", "xP", " P", "P ", "r ", "P "], "abb--a");
}

#[test]
fn a_name_may_move_back_although_a_replica_has_answered() {
    assert_primaries(&["P ", "Lr", " r", " P", "P "], "aa-ba");
    assert_primaries(&["P r", " Pr", "P r"], "aba");
}

#[test]
fn a_promoted_rival_that_was_passed_over_must_be_a_replica_again() {
    let mut story = Story::of_primaries();
    assert_eq!(story.run(&["Prr", "xPP"]), "a-");
    story.step("xPP", Some("192.0.2.8"));
    assert_eq!(story.run(&["xPP", "xxP", "xxr", "xxP"]), "b--c");
    assert_primaries(&["Prr", "xPD", "xxP"], "ab-");
}

#[test]
fn the_first_choice_waits_for_all_and_takes_only_a_sole_primary() {
    assert_primaries(&["P.", "Pp", "PP", "xP"], "---b");
    let choice = Story::of_primaries().step("PP", None);
    assert_eq!(choice.obstacle, Some(Obstacle::SeveralPrimaries));
}

#[test]
fn the_one_backend_that_was_published_keeps_its_traffic_while_it_passes() {
    let after = |published: &[usize], steps: &[&str]| {
        let mut story = Story::of_primaries();
        story.published = published.iter().copied().map(address).collect();
        story.run(steps)
    };
    assert_eq!(after(&[1], &["pp", "PP"]), "bb");
    assert_eq!(after(&[1], &["pp", "Pr"]), "ba");
    assert_eq!(after(&[0, 1], &["pp", "PP"]), "--");
}

#[test]
fn a_choice_that_ignored_roles_is_made_anew_once_they_count() {
    let mut story = Story::default();
    story.run(&["PP"]);
    story.follows_primary = true;
    assert_eq!(story.run(&["pp", "rP"]), "ab");
}

#[test]
fn a_request_moves_the_traffic_only_to_a_backend_that_passes() {
    let mut story = Story::of_primaries();
    story.run(&["Pxxx"]);
    for (request, is_refused) in [
        ("b", true),
        ("192.0.2.1", true),
        ("192.0.2.8:1", true),
        ("192.0.2.7", true),
        ("192.0.2.6", true),
        ("192.0.2.5", false),
    ] {
        let choice = story.step("PPDr.", Some(request));
        assert_eq!(
            matches!(choice.activation, Some(Activation::Refused(_))),
            is_refused,
            "{request}"
        );
        assert_eq!(choice.serving, Some(address(0)));
    }
    let choice = story.step("PP", Some("192.0.2.8:5432"));
    assert_eq!(choice.activation, Some(Activation::Granted(address(1))));
    assert_eq!(story.run(&["PP", "Px"]), "b-");
}

proptest! {
    #![proptest_config(flotilla_e2e::seeded())]

    #[test]
    fn whatever_happens_only_a_backend_that_was_a_replica_since_it_last_served_takes_over(
        steps in prop::collection::vec("[PPrxxDp.]{3}", 1..40)
    ) {
        let (mut story, mut active, mut were_replicas) = (Story::of_primaries(), None, BTreeSet::new());
        for letters in steps {
            let choice = story.step(&letters, None);
            prop_assert_eq!(&story.step(&letters, None).record, &choice.record, "a second plan must change nothing");
            if let Some(serving) = choice.serving.filter(|serving| Some(*serving) != active) {
                prop_assert!(were_replicas.remove(&serving) || active.is_none());
                active = Some(serving);
            }
            let replicas = letters.match_indices('r').map(|(index, _)| address(index));
            were_replicas.extend(replicas.filter(|replica| Some(*replica) != active));
        }
    }

    #[test]
    fn however_servers_come_and_go_the_primary_of_a_failover_does_not_return_unless_it_was_a_replica(
        steps in prop::collection::vec("[PPxD ?p.][PPrxD ?p.]{2}", 1..40)
    ) {
        let mut story = Story::of_primaries();
        prop_assert_eq!(story.run(&["Prr", " Pr"]), "ab");
        for letters in steps {
            let choice = story.step(&letters, None);
            prop_assert_eq!(&story.step(&letters, None).record, &choice.record, "a second plan must change nothing");
            prop_assert_ne!(choice.serving, Some(address(0)));
        }
    }
}
