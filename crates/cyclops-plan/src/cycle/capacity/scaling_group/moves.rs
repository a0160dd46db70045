//! The next move in putting a group back as it was.
//!
//! Taking the old instance back makes the group one larger, so it is no undo by itself: the place
//! that the replacement took must be given up too. Which comes first depends on the group's limits.

use cyclops_api::atlassian::v1::{GroupChange, GroupChangeKind as Kind, GroupLedger};

use crate::model::{Group, Scaling};

pub(super) struct Position<'a> {
    pub(super) group: &'a Group,
    pub(super) ledger: &'a GroupLedger,
    /// The old instance, if it runs outside the group.
    pub(super) outside: Option<&'a str>,
    /// How much the old instance counts for.
    pub(super) weight: i64,
    pub(super) surplus: Surplus<'a>,
    /// A replacement that we have taken out of the group, and that still runs.
    pub(super) withdrawn: Option<&'a str>,
    /// The ways in which the surplus may leave the group, the best first.
    pub(super) exits: &'a [Kind],
}

/// What holds the place in the group that was the old instance's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Surplus<'a> {
    Instance {
        id: &'a str,
        is_drained: bool,
    },
    /// A replacement that could not be drained.
    Kept,
    /// A Ready replacement of a node that is not Ready.
    Needed,
    /// A replacement that load balancers need until the old node is back in them.
    LastTarget,
    /// The group has failed to launch anything.
    Vacancy,
    /// Nothing that may be given up. Shrinking the group would let it pick a node to terminate.
    None,
}

#[derive(Debug, PartialEq)]
pub(super) enum Move {
    Change(GroupChange),
    DrainSurplus,
}

impl Position<'_> {
    /// `None` when there is nothing more that can be done.
    pub(super) fn next_move(&self) -> Option<Move> {
        let (group, ledger) = (self.group, self.ledger);
        let room = group.max_size - group.size;

        // Beside the replacement that stays, a dead instance would only make the group too large.
        let outside = self.outside.filter(|_| self.surplus != Surplus::Needed);
        // The replacement is all that the group has in its place until the old instance can return.
        if outside.is_some() && group.reinstatement_obstacle.is_some() {
            return None;
        }
        if let Some(reinstate) =
            outside.and_then(|old| self.change(Kind::Reinstate, Some(old), self.weight))
        {
            // Making room for an instance that will be refused again would only disturb the group.
            let may_prepare =
                ledger.refused_reinstatement.is_none() && ledger.size_offset + self.weight > 0;
            // Growing the group first would prompt a launch just as we shrink it again.
            let shrinks_first = room < self.weight || self.surplus == Surplus::Vacancy;
            let shrink = self.give_up_surplus().filter(|_| may_prepare);
            if shrinks_first && shrink.is_some() && self.can_shrink() {
                return shrink;
            }
            if room >= self.weight {
                return Some(reinstate);
            }
            let is_worth_it = shrink.is_some() || (may_prepare && self.stays_for_now());
            if is_worth_it && ledger.max_size_offset == 0 {
                return self.change(Kind::MoveMaximum, None, self.weight - room);
            }
        }

        let settle_size = match ledger.size_offset {
            1.. if self.can_shrink() => self.give_up_surplus(),
            ..=-1 if room > 0 => self.take_back_withdrawn().or_else(|| {
                let growth = self.change(Kind::Resize, None, room.min(-ledger.size_offset));
                // With both still running outside the group, a launch would be one too many.
                growth.filter(|_| self.outside.is_none() || self.withdrawn.is_none())
            }),
            _ => None,
        };
        let lower_by = ledger.max_size_offset.min(room);
        settle_size
            .or_else(|| self.change(Kind::MoveMaximum, None, -lower_by).filter(|_| lower_by > 0))
    }

    fn stays_for_now(&self) -> bool {
        match self.surplus {
            Surplus::Instance { id, .. } => self.group.held.contains(id),
            surplus => matches!(surplus, Surplus::Kept | Surplus::LastTarget),
        }
    }

    fn can_shrink(&self) -> bool {
        let by = if let Surplus::Instance { id, .. } = self.surplus {
            self.group.weight_of(id)
        } else {
            1
        };
        self.group.size - by >= self.group.min_size
    }

    /// An instance is taken back only where each counts as one. Otherwise what it would add is not known.
    fn take_back_withdrawn(&self) -> Option<Move> {
        self.change(Kind::Reinstate, Some(self.withdrawn?), 1).filter(|_| !self.ledger.has_weights)
    }

    fn give_up_surplus(&self) -> Option<Move> {
        match self.surplus {
            Surplus::Instance { id, is_drained } => {
                let remove =
                    |kind: &Kind| self.change(kind.clone(), Some(id), -self.group.weight_of(id));
                let removal = self.exits.iter().find_map(remove)?;
                Some(if is_drained { removal } else { Move::DrainSurplus })
            }
            Surplus::Vacancy => self.change(Kind::Resize, None, -1),
            Surplus::Kept | Surplus::Needed | Surplus::LastTarget | Surplus::None => None,
        }
    }

    /// The change, unless the cloud cannot make it or has refused its like.
    fn change(&self, kind: Kind, instance: Option<&str>, by: i64) -> Option<Move> {
        let is_alike = |refused: &GroupChange| {
            refused.kind == kind
                && refused.provider_id.as_deref() == instance
                && refused.to - refused.from == by
        };
        let is_offered = match kind {
            Kind::Resize => true,
            Kind::Retire => self.group.retirement_obstacle.is_none(),
            Kind::Reinstate if self.group.reinstatement_obstacle.is_some() => false,
            _ => self.group.scaling == Scaling::Detachable,
        };
        if !is_offered || self.ledger.refused.iter().any(is_alike) {
            return None;
        }
        let from = if kind == Kind::MoveMaximum { self.group.max_size } else { self.group.size };
        let mut change = GroupChange::default().with_kind(kind).with_from(from).with_to(from + by);
        change.provider_id = instance.map(str::to_owned);
        Some(Move::Change(change))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: Surplus = Surplus::Instance { id: "new", is_drained: false };

    /// Plays a rollback in a group of 3 against a cloud that refuses the moves in `refuses`.
    fn play(min_size: i64, max_size: i64, mut surplus: Surplus, refuses: &[&str]) -> String {
        let mut group = Group { size: 3, min_size, max_size, ..Group::default() };
        let (mut ledger, mut outside, mut withdrawn) = (GroupLedger::default(), Some("old"), None);
        let (mut moves, exits) = (Vec::new(), &[Kind::Withdraw]);
        while let Some(next) = (Position {
            group: &group,
            ledger: &ledger,
            outside,
            weight: 1,
            surplus,
            withdrawn,
            exits,
        })
        .next_move()
        {
            assert!(moves.len() < 10, "{moves:?} does not end");
            let Move::Change(change) = next else {
                moves.push("Drain".to_owned());
                surplus = Surplus::Instance { id: "new", is_drained: true };
                continue;
            };
            let by = change.to - change.from;
            let name = format!(
                "{} {}",
                change.kind,
                change.provider_id.clone().unwrap_or(format!("{by:+}"))
            );
            if refuses.contains(&name.as_str()) {
                moves.push(format!("({name})"));
                ledger.refused.push(change);
                continue;
            }
            match name.as_str() {
                "Reinstate old" => outside = None,
                "Reinstate new" => withdrawn = None,
                "Withdraw new" => (withdrawn, surplus) = (Some("new"), Surplus::None),
                "Resize -1" => surplus = Surplus::None,
                _ => {}
            }
            if change.kind == Kind::MoveMaximum {
                (group.max_size, ledger.max_size_offset) = (change.to, ledger.max_size_offset + by);
            } else {
                (group.size, ledger.size_offset) = (change.to, ledger.size_offset + by);
            }
            assert!(
                (group.min_size..=group.max_size).contains(&group.size),
                "{name} breaks a limit"
            );
            moves.push(name);
        }
        moves.join(", ")
    }

    #[test]
    fn with_headroom_the_old_instance_returns_before_the_new_one_is_disturbed() {
        assert_eq!(play(0, 9, NEW, &[]), "Reinstate old, Drain, Withdraw new");
    }

    #[test]
    fn at_the_maximum_the_new_instance_makes_room() {
        assert_eq!(play(0, 3, NEW, &[]), "Drain, Withdraw new, Reinstate old");
    }

    #[test]
    fn a_group_of_fixed_size_has_its_maximum_raised_for_a_moment() {
        assert_eq!(
            play(3, 3, NEW, &[]),
            "MoveMaximum +1, Reinstate old, Drain, Withdraw new, MoveMaximum -1"
        );
        assert_eq!(play(3, 3, NEW, &["MoveMaximum +1"]), "(MoveMaximum +1)");
    }

    #[test]
    fn a_launch_that_never_happened_is_called_off() {
        assert_eq!(play(0, 9, Surplus::Vacancy, &[]), "Resize -1, Reinstate old");
        assert_eq!(play(3, 9, Surplus::Vacancy, &[]), "Reinstate old, Resize -1");
        assert_eq!(play(0, 9, Surplus::Vacancy, &["Resize -1"]), "(Resize -1), Reinstate old");
    }

    #[test]
    fn when_the_old_instance_is_refused_the_group_keeps_its_size() {
        let refuses = ["Reinstate old"];
        assert_eq!(play(0, 9, NEW, &refuses), "(Reinstate old)");
        assert_eq!(
            play(0, 3, NEW, &refuses),
            "Drain, Withdraw new, (Reinstate old), Reinstate new"
        );
        assert_eq!(
            play(0, 3, NEW, &["Reinstate old", "Reinstate new"]),
            "Drain, Withdraw new, (Reinstate old), (Reinstate new)"
        );
        assert_eq!(play(3, 3, NEW, &refuses), "MoveMaximum +1, (Reinstate old), MoveMaximum -1");
        assert_eq!(play(0, 3, Surplus::Vacancy, &refuses), "Resize -1, (Reinstate old), Resize +1");
    }

    #[test]
    fn a_group_with_nothing_to_spare_is_never_shrunk() {
        assert_eq!(play(0, 9, Surplus::None, &[]), "Reinstate old");
        assert_eq!(play(0, 3, Surplus::None, &[]), "");
    }

    #[test]
    fn a_dead_instance_does_not_return_in_place_of_a_ready_one() {
        assert_eq!(play(0, 9, Surplus::Needed, &[]), "");
    }

    #[test]
    fn the_old_instance_returns_even_if_its_replacement_must_stay() {
        assert_eq!(play(0, 3, Surplus::Kept, &[]), "MoveMaximum +1, Reinstate old");
    }
}
