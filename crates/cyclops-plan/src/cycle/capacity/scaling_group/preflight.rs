//! What would keep a group's nodes from being replaced, found while nothing has been touched.

use std::time::Duration;

use cyclops_api::atlassian::v1::{CycleSettings, FailureReason, SurgeStrategy, WaitReason};

use super::zones;
use crate::{
    Timestamp,
    cycle::{
        Check, Pass, Waiting,
        context::Freshness,
        finding::{Finding, Hazard},
    },
    inquiry::Inquiry,
    model::{Cycle, Group, MemberState, Request},
    text,
};

/// The protection of any further target is read when its turn comes.
const MOST_READ_AHEAD: usize = 200;
const READS_AT_ONCE: usize = 10;

/// How long an answer stands that has found something, which its owners may be mending.
const OBSTACLE_STANDS: Duration = Duration::from_secs(15);
const NO_ROLL_STANDS: Duration = Duration::from_mins(10);
const ALL_CLEAR_STANDS: Duration = Duration::from_hours(12);

/// Something that the group's owners must mend.
pub(crate) struct Obstacle {
    pub(crate) reason: FailureReason,
    pub(crate) message: String,
}

impl Obstacle {
    pub(crate) fn waiting(&self) -> Waiting {
        Waiting::new(WaitReason::Preflight, &self.message)
    }
}

fn detaches(settings: &CycleSettings) -> bool {
    !settings.drains_first() && settings.strategy() == SurgeStrategy::Detach
}

/// What the group itself says is in the way of these settings.
pub(crate) fn of_group(name: &str, group: &Group, settings: &CycleSettings) -> Option<Obstacle> {
    let launch = group.obstacle.as_ref().filter(|_| !settings.shrink);
    let retirement = group.retirement_obstacle.as_ref().filter(|_| !detaches(settings));
    let (reason, cause) = (launch.map(|it| (FailureReason::ReplacementFailed, it)))
        .or(retirement.map(|it| (FailureReason::TerminationRefused, it)))?;
    Some(Obstacle { reason, message: format!("in group {name}, {cause}") })
}

/// One request's inquiries about one group.
pub(crate) struct Preflight<'p> {
    name: &'p str,
    group: &'p Group,
    settings: &'p CycleSettings,
    since: Timestamp,
    /// Why something was not checked.
    pub(crate) unchecked: Vec<String>,
    /// What a rollback would be denied.
    pub(crate) caveat: Option<String>,
}

impl<'p> Preflight<'p> {
    pub(crate) fn new(
        request: &Request,
        (name, group): (&'p str, &'p Group),
        settings: &'p CycleSettings,
    ) -> Self {
        let since = request.meta.created;
        Self { name, group, settings, since, unchecked: Vec::new(), caveat: None }
    }

    /// Checks a whole request, which has these instances in the group.
    pub(crate) fn check_all(
        &mut self,
        pass: &mut Pass<'_>,
        instances: &[&str],
    ) -> Check<Option<Obstacle>> {
        let uneven = zones::lack_of_surge(self.name, self.group, self.settings, instances.len());
        let uneven = uneven.map(|it| format!("{it}. {}", Hazard::UnevenZones.remedy()));
        let uneven =
            uneven.map(|message| Obstacle { reason: FailureReason::NoRoomInZone, message });
        Ok(self.check(pass, instances)?.or(uneven))
    }

    /// Waits while another roll runs.
    pub(crate) fn check(
        &mut self,
        pass: &mut Pass<'_>,
        instances: &[&str],
    ) -> Check<Option<Obstacle>> {
        let roll = self.check_other_roll(pass);
        let denial = self.read_denial(pass, instances.first().copied());
        let protection = self.read_protection(pass, instances);
        roll?;
        let denial = denial?.map(|denial| format!("the operator lacks a permission: {denial}"));
        let refusal =
            denial.or(protection?.map(|it| format!("{it}. {}", Hazard::Protected.remedy())));
        let refusal =
            refusal.map(|message| Obstacle { reason: FailureReason::TerminationRefused, message });
        Ok(of_group(self.name, self.group, self.settings).or(refusal))
    }

    /// All that stands in the way, of what has been read so far.
    pub(crate) fn foresee(&mut self, pass: &mut Pass<'_>, instances: &[&str]) -> Vec<Finding> {
        let Self { name, group, settings, .. } = *self;
        let roll =
            self.check_other_roll(pass).err().filter(|it| it.reason == WaitReason::OtherRoll);
        let denial = self.read_denial(pass, instances.first().copied()).ok().flatten();
        let denial = denial.or(self.caveat.take());
        let found = [
            (Hazard::CannotLaunch, group.obstacle.clone().filter(|_| !settings.shrink)),
            (
                Hazard::CannotTerminate,
                group.retirement_obstacle.clone().filter(|_| !detaches(settings)),
            ),
            (Hazard::UnevenZones, zones::lack_of_surge(name, group, settings, instances.len())),
            (Hazard::Protected, self.read_protection(pass, instances).ok().flatten()),
            (
                Hazard::MissingPermission,
                denial.map(|it| format!("these credentials are refused: {it}")),
            ),
            (Hazard::OtherRoll, roll.map(|it| it.message)),
            (Hazard::ManagedGroup, group.manager.as_ref().map(|it| format!("it belongs to {it}"))),
            (Hazard::RollsItself, group.own_roll.clone()),
            (Hazard::WarmPool, group.has_reserve.then(|| "it has a warm pool".to_owned())),
        ];
        let about = |(hazard, message): (_, Option<String>)| {
            Some(Finding::new(hazard, format!("cloud group {name}"), message?))
        };
        found.into_iter().filter_map(about).collect()
    }

    fn ask(
        &mut self,
        pass: &mut Pass<'_>,
        inquiry: &Inquiry,
        stands: Duration,
    ) -> Check<Option<String>> {
        let last = pass.snapshot.inquiries.get(&inquiry.topic());
        let has_found =
            last.is_some_and(|it| it.answer.as_ref().is_ok_and(|it| it.obstacle.is_some()));
        let age = if has_found { OBSTACLE_STANDS } else { stands };
        Ok(match pass.inquire(inquiry, Freshness { since: self.since, age })? {
            Ok(answer) => {
                self.caveat = self.caveat.take().or(answer.caveat.clone());
                answer.obstacle.clone()
            }
            Err(cause) => {
                self.unchecked.push(cause.to_owned());
                None
            }
        })
    }

    fn check_other_roll(&mut self, pass: &mut Pass<'_>) -> Check {
        let Self { name, group, .. } = *self;
        // A roll soon shows in the group, which saves asking before each node.
        let is_ours = |id: &str| {
            let has = |it: &Cycle| {
                it.instance() == id || it.replacements().any(|it| it.provider_id == id)
            };
            pass.cycles_in(name).any(has)
        };
        let mut ending =
            group.members.iter().filter(|(_, it)| it.state == MemberState::Terminating);
        let has_sign = group.shortfall() < 0 || ending.any(|(id, _)| !is_ours(id));
        let inquiry = Inquiry::OtherRoll { group: name.to_owned(), tags: group.tags.clone() };
        let roll =
            self.ask(pass, &inquiry, if has_sign { OBSTACLE_STANDS } else { NO_ROLL_STANDS })?;
        roll.map_or(Ok(()), |roll| {
            Err(Waiting::new(
                WaitReason::OtherRoll,
                format!("group {name} is being rolled: {roll}"),
            ))
        })
    }

    fn read_denial(&mut self, pass: &mut Pass<'_>, member: Option<&str>) -> Check<Option<String>> {
        let (group, member) = (self.name.to_owned(), member.map(str::to_owned));
        let strategy = Some(self.settings.strategy()).filter(|_| !self.settings.drains_first());
        let inquiry = Inquiry::Permissions { group, member, strategy };
        self.ask(pass, &inquiry, ALL_CLEAR_STANDS)
    }

    /// A group terminates its members whatever protects them.
    fn read_protection(
        &mut self,
        pass: &mut Pass<'_>,
        instances: &[&str],
    ) -> Check<Option<String>> {
        let (mut protected, mut unread) = (Vec::new(), Vec::new());
        for instance in instances.iter().take(MOST_READ_AHEAD).filter(|_| detaches(self.settings)) {
            let inquiry = Inquiry::Protection { instance: (*instance).to_owned() };
            let name = pass.snapshot.node_of(instance).map_or(*instance, |it| &it.meta.name);
            match self.ask(pass, &inquiry, ALL_CLEAR_STANDS) {
                Ok(found) => protected.extend(found.map(|kind| format!("{name} has {kind}"))),
                Err(waiting) => unread.push(waiting),
            }
            if unread.len() >= READS_AT_ONCE {
                break;
            }
        }
        unread.into_iter().next().map_or(Ok(()), Err)?;
        Ok(Some(text::some_of(protected, ", ")).filter(|it| !it.is_empty()))
    }
}

/// Whether the cloud would refuse to terminate the instance once it had left its group.
pub(super) fn read_protected(pass: &mut Pass<'_>, instance: &str) -> Check<bool> {
    let inquiry = Inquiry::Protection { instance: instance.to_owned() };
    let answer = pass.inquire(&inquiry, Freshness::within(NO_ROLL_STANDS))?;
    Ok(answer.is_ok_and(|it| it.obstacle.is_some()))
}
