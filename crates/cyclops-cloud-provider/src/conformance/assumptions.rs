//! What the engine takes for granted, and no cloud's documents promise.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant, SystemTime},
};

use super::{Outcome, READS, Suite, is_steady, members};
use crate::{Access, CloudProvider, Error, Feature, Group, MemberState, Vacancy};

/// The engine's allowance for a read that lags, and for the cloud's clock.
const READS_LAG: Duration = Duration::from_secs(5);
const CLOCK_SKEW: Duration = Duration::from_secs(3);

/// One assumption, and what came of trying it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Assumption {
    /// What is assumed.
    pub statement: &'static str,
    /// Whether it held. `None` if the group gave no chance to try it.
    pub has_held: Option<bool>,
    /// What was seen, if that tells more.
    pub detail: String,
}

impl Assumption {
    fn new(statement: &'static str, has_held: impl Into<Option<bool>>) -> Self {
        Self { statement, has_held: has_held.into(), detail: String::new() }
    }

    fn with_detail(self, detail: impl fmt::Display) -> Self {
        Self { detail: detail.to_string(), ..self }
    }
}

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = self.has_held.map_or("untried", |held| if held { "held" } else { "BROKEN" });
        write!(f, "{verdict:9}{}", self.statement)?;
        if self.detail.is_empty() { Ok(()) } else { write!(f, " ({})", self.detail) }
    }
}

/// Tries each assumption on a provider that can detach, and reports each as soon as it is known. The
/// group and `pause` are as for [`run`](super::run), and **it terminates instances** as that does.
pub async fn assumptions(
    provider: &dyn CloudProvider,
    group: &str,
    pause: impl AsyncFn(),
    mut report: impl FnMut(Assumption),
) -> Outcome {
    let (suite, start) = Suite::begin(provider, group, pause).await?;
    suite.trials(&start).await?.into_iter().for_each(&mut report);
    report(suite.lag(&start).await?);
    suite.replacement(&start, &mut report).await?;
    report(suite.early_retirement().await?);
    Ok(())
}

impl<P: AsyncFn()> Suite<'_, P> {
    async fn comes_to_rest(&self, size: u32) -> Outcome<Group> {
        let rests = async || Ok(is_steady(&self.read().await?, size));
        self.eventually("a group comes to rest at its size", rests).await?;
        self.read().await
    }

    async fn trials(&self, start: &Group) -> Outcome<Vec<Assumption>> {
        use Feature::{Detach, Pools, Resize, Retire, RollBack};
        let (member, mut doubted) = (self.any_member().await?, Vec::new());
        for feature in [Detach, RollBack, Retire, Resize, Pools] {
            let permissions = self.provider.permissions(self.name, Some(&member), feature).await?;
            let is_used = feature != Pools;
            let failed =
                permissions.into_iter().filter(|it| is_used && it.access != Access::Granted);
            doubted.extend(failed.map(|it| it.action));
        }
        (self.pause)().await;
        let granted = "A trial of a permission succeeds where the call itself is allowed";
        Ok(vec![
            Assumption::new(
                "A trial of a permission changes nothing",
                self.read().await? == *start,
            ),
            Assumption::new(granted, doubted.is_empty()).with_detail(doubted.join(", ")),
        ])
    }

    async fn lag(&self, start: &Group) -> Outcome<Assumption> {
        let mut longest = Duration::ZERO;
        for max_size in [start.max_size.saturating_add(1), start.max_size] {
            self.provider.set_max_size(self.name, max_size).await?;
            let began = Instant::now();
            while self.read().await?.max_size != max_size && began.elapsed() <= READS_LAG {}
            longest = longest.max(began.elapsed());
        }
        let statement = "A read of a group shows a change within 5 seconds";
        Ok(Assumption::new(statement, longest <= READS_LAG).with_detail(format!("{longest:.1?}")))
    }

    async fn replacement(&self, start: &Group, mut report: impl FnMut(Assumption)) -> Outcome {
        let (provider, name, old) = (self.provider, self.name, self.any_member().await?);
        let detach = async || provider.request_replacements(name, std::slice::from_ref(&old)).await;
        let asked = SystemTime::now();
        detach().await?;
        let is_out = async || Ok(self.read().await?.members.iter().all(|it| it.provider_id != old));
        self.eventually("a detached instance leaves its group", is_out).await?;
        let group = self.comes_to_rest(self.size).await?;
        let new = group.members.iter().find(|it| !members(start).contains(&it.provider_id));
        let ids = Vec::from_iter(new.map(|it| it.provider_id.clone()));
        let launched = provider.instances(&ids).await?.into_values().find_map(|it| it.launched);
        let launch_time = "A replacement's launch time is after our request, within 3 seconds";
        report(Assumption::new("A replacement keeps the zones even", keeps_even(start, &group)));
        report(Assumption::new(launch_time, launched.map(|at| at + CLOCK_SKEW >= asked)));

        let mut repeats = vec![detach().await];
        provider.reinstate(name, &old).await?;
        self.comes_to_rest(self.size + 1).await?;
        // At its maximum, a group would refuse for that reason.
        let has_room = self.size + 1 < start.max_size;
        if has_room {
            repeats.push(provider.reinstate(name, &old).await);
        }
        (self.pause)().await;
        let has_grown = self.read().await?.size > self.size + 1;
        let refusal = repeats.into_iter().filter_map(Result::err).find(|it| !it.is_transient());
        let detail = if has_grown { "it grew the group".into() } else { words(refusal.as_ref()) };
        let repeated = "A repeated detach or attach is refused in the words that we look for";
        report(Assumption::new(repeated, refusal.is_none() && !has_grown).with_detail(detail));

        provider.retire(name, &old, Vacancy::Closed).await?;
        if has_grown {
            provider.set_size(name, self.size).await?;
        }
        self.comes_to_rest(self.size).await.map(drop)
    }

    async fn early_retirement(&self) -> Outcome<Assumption> {
        let (provider, name, before) = (self.provider, self.name, members(&self.read().await?));
        provider.set_size(name, self.size + 1).await?;
        let mut new = None;
        for _ in 0..READS {
            new =
                self.read().await?.members.into_iter().find(|it| !before.contains(&it.provider_id));
            if new.is_some() {
                break;
            }
            (self.pause)().await;
        }
        let new = new.ok_or(super::Violation::Rule("a group launches up to its size"))?;
        let retire = async || provider.retire(name, &new.provider_id, Vacancy::Closed).await;
        let refusal = retire().await.err();
        if refusal.is_some() {
            self.comes_to_rest(self.size + 1).await?;
            retire().await?;
        }
        self.comes_to_rest(self.size).await?;
        let has_held = (new.state == MemberState::Launching).then_some(refusal.is_none());
        let statement = "A member that is not in service yet can be terminated through its group";
        Ok(Assumption::new(statement, has_held).with_detail(words(refusal.as_ref())))
    }
}

fn words(error: Option<&Error>) -> String {
    error.map(Error::to_string).unwrap_or_default()
}

/// `None` unless the group keeps its zones even, and they were.
fn keeps_even(before: &Group, after: &Group) -> Option<bool> {
    let is_even = |group: &Group| {
        let mut zones: BTreeMap<_, _> = group.balanced_zones.iter().map(|it| (it, 0)).collect();
        group.members.iter().for_each(|member| *zones.entry(&member.zone).or_default() += 1);
        zones.values().all(|count| zones.values().all(|other| *count <= other + 1))
    };
    (!before.balanced_zones.is_empty() && is_even(before)).then(|| is_even(after))
}
