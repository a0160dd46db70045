//! What the engine relies on, as a test that any provider can run.
//!
//! **The suite terminates instances.** Give it an imitation of the cloud, or a group made for it.

mod assumptions;

pub use self::assumptions::{Assumption, assumptions};
use crate::{CloudProvider, Error, Group, InstanceState, Launch, MemberState, Vacancy};

/// How often a change is looked for before it counts as not made.
const READS: usize = 100;

/// How a provider has failed the suite.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// A call that should have succeeded.
    #[error(transparent)]
    Call(#[from] Error),
    /// The rule that was broken.
    #[error("the provider breaks this rule: {0}")]
    Rule(&'static str),
}

type Outcome<T = ()> = Result<T, Violation>;

/// Makes every change that the provider's capabilities promise, repeats each, and judges it by reads.
///
/// The group needs at least two members, all in service and of weight 1, and room for one more. It
/// ends at the size that it had. `pause` is awaited between two reads, up to 100 times for a change,
/// and should let the cloud move on.
pub async fn run(provider: &dyn CloudProvider, group: &str, pause: impl AsyncFn()) -> Outcome {
    let (suite, start) = Suite::begin(provider, group, pause).await?;
    suite.reads(&start).await?;
    if provider.capabilities(group).can_create {
        suite.creating().await?;
        return suite.refusing().await;
    }
    suite.resizing().await?;
    if provider.capabilities(group).can_detach {
        suite.detaching().await
    } else {
        suite.refusing().await
    }
}

fn require(holds: bool, rule: &'static str) -> Outcome {
    if holds { Ok(()) } else { Err(Violation::Rule(rule)) }
}

/// The members that count towards the size.
fn members(group: &Group) -> Vec<String> {
    let counted = group
        .members
        .iter()
        .filter(|it| matches!(it.state, MemberState::Launching | MemberState::InService));
    counted.map(|member| member.provider_id.clone()).collect()
}

fn is_steady(group: &Group, size: u32) -> bool {
    let is_full = u32::try_from(group.members.len()) == Ok(size);
    group.size == size
        && is_full
        && group.members.iter().all(|it| it.state == MemberState::InService)
}

struct Suite<'a, P> {
    provider: &'a dyn CloudProvider,
    name: &'a str,
    pause: P,
    size: u32,
}

impl<'a, P: AsyncFn()> Suite<'a, P> {
    async fn begin(
        provider: &'a dyn CloudProvider,
        name: &'a str,
        pause: P,
    ) -> Outcome<(Self, Group)> {
        let suite = Self { provider, name, pause, size: 0 };
        let start = suite.read().await?;
        let is_fit =
            start.size >= 2 && start.size < start.max_size && is_steady(&start, start.size);
        require(is_fit, "the group has two members or more, all in service, and room for another")?;
        Ok((Self { size: start.size, ..suite }, start))
    }

    async fn read(&self) -> Outcome<Group> {
        let groups = self.provider.groups(&[self.name.to_owned()]).await?;
        let group = groups.into_iter().find(|group| group.name == self.name);
        group.ok_or(Violation::Rule("a group is returned under the name that was asked for"))
    }

    async fn any_member(&self) -> Outcome<String> {
        members(&self.read().await?).pop().ok_or(Violation::Rule("a group lists its members"))
    }

    async fn state_of(&self, instance: &str) -> Outcome<Option<InstanceState>> {
        let found = self.provider.instances_in(self.name, &[instance.to_owned()]).await?;
        Ok(found.get(instance).map(|it| it.state))
    }

    async fn eventually(
        &self,
        rule: &'static str,
        holds: impl AsyncFn() -> Outcome<bool>,
    ) -> Outcome {
        for _ in 0..READS {
            if holds().await? {
                return Ok(());
            }
            (self.pause)().await;
        }
        Err(Violation::Rule(rule))
    }

    /// Makes a change, and waits until the group is at rest and shows it. Then makes it again.
    async fn change(
        &self,
        rule: &'static str,
        call: impl AsyncFn() -> Result<(), Error>,
        size: u32,
        shows: impl Fn(&Group) -> bool,
    ) -> Outcome {
        call().await?;
        self.eventually(rule, async || {
            self.read().await.map(|it| is_steady(&it, size) && shows(&it))
        })
        .await?;
        let sorted =
            |group: Group| (group.size, std::collections::BTreeSet::from_iter(members(&group)));
        let before = sorted(self.read().await?);
        // A repeat may fail.
        call().await.ok();
        (self.pause)().await;
        require(
            sorted(self.read().await?) == before,
            "a change that is repeated changes nothing more",
        )
    }

    async fn ends(&self, instance: &str, rule: &'static str) -> Outcome {
        let is_gone =
            async || Ok(self.state_of(instance).await? == Some(InstanceState::Terminated));
        self.eventually(rule, is_gone).await
    }

    async fn reads(&self, group: &Group) -> Outcome {
        let (provider, ids) = (self.provider, members(group));
        let asked = [self.name.to_owned(), format!("{}-that-never-was", self.name)];
        require(provider.groups(&asked).await?.len() == 1, "an unknown group is left out")?;
        let is_empty =
            provider.groups(&[]).await?.is_empty() && provider.instances(&[]).await?.is_empty();
        require(is_empty, "an empty list asks for nothing")?;
        let is_routed = provider.capabilities(self.name).can_create;
        require(
            is_routed || ids.iter().all(|it| provider.owns(it)),
            "the provider owns its members' IDs",
        )?;
        require(
            !provider.owns("another-cloud:///zone/machine"),
            "the provider owns no other cloud's IDs",
        )?;
        let instances = provider.instances_in(self.name, &ids).await?;
        let is_running =
            |id| instances.get(id).is_some_and(|it| it.state == InstanceState::Running);
        require(ids.iter().all(is_running), "a member in service is a running instance")
    }

    async fn resizing(&self) -> Outcome {
        let (provider, name, size) = (self.provider, self.name, self.size);
        let old = self.any_member().await?;
        let grow = async || provider.set_size(name, size + 1).await;
        self.change("a group launches up to its size", grow, size + 1, |it| {
            members(it).contains(&old)
        })
        .await?;
        for (vacancy, rule) in [
            (Vacancy::Closed, "retiring a member and closing its place shrinks the group by it"),
            (Vacancy::Refilled, "retiring a member and refilling its place keeps the size"),
        ] {
            let old = self.any_member().await?;
            let retire = async || provider.retire(name, &old, vacancy).await;
            self.change(rule, retire, size, |it| !members(it).contains(&old)).await?;
            self.ends(&old, "a retired instance is reported as terminated").await?;
        }
        Ok(())
    }

    async fn creating(&self) -> Outcome {
        let (provider, name, size) = (self.provider, self.name, self.size);
        let (old, own) = (self.any_member().await?, "conformance");
        let launch = Launch::default().with_name(own).with_owner("suite/conformance");
        let launch = launch.with_replaces(&old);
        let launched = |group: &Group| match &group.launches[..] {
            [it] if it.name == own => it.instance.clone().filter(|id| members(group).contains(id)),
            _ => None,
        };
        let create = async || provider.launch(name, &launch).await;
        self.change("a launch brings one member", create, size + 1, |it| launched(it).is_some())
            .await?;
        let cancel = async || provider.cancel_launch(name, own).await;
        let rule = "a launch that has an instance is not called off";
        self.change(rule, cancel, size + 1, |it| launched(it).is_some()).await?;
        let release = async || provider.release_launch(name, own).await;
        let rule = "a released launch is no longer listed, and its member stays";
        self.change(rule, release, size + 1, |it| it.launches.is_empty()).await?;
        let retire = async || provider.retire(name, &old, Vacancy::Closed).await;
        self.change("a retired member goes", retire, size, |it| !members(it).contains(&old))
            .await?;
        let is_gone = self.state_of(&old).await?.is_none_or(|it| it == InstanceState::Terminated);
        require(is_gone, "an instance that has left its group is gone at once")
    }

    async fn detaching(&self) -> Outcome {
        let (provider, name, size) = (self.provider, self.name, self.size);
        let old = self.any_member().await?;
        let (is_in, is_out) =
            (|it: &Group| members(it).contains(&old), |it: &Group| !members(it).contains(&old));
        let runs =
            async |rule| require(self.state_of(&old).await? == Some(InstanceState::Running), rule);

        let replace =
            async || provider.request_replacements(name, std::slice::from_ref(&old)).await;
        self.change(
            "a replacement takes the member's place, and the size stays",
            replace,
            size,
            is_out,
        )
        .await?;
        runs("an instance runs on while it is replaced").await?;
        let reinstate = async || provider.reinstate(name, &old).await;
        self.change("reinstating an instance grows the group by it", reinstate, size + 1, is_in)
            .await?;
        let withdraw = async || provider.withdraw(name, &old).await;
        self.change("withdrawing a member shrinks the group by it", withdraw, size, is_out).await?;
        runs("a withdrawn instance runs on").await?;
        let terminate = async || provider.terminate(&old).await;
        self.change("terminating an outsider leaves the group alone", terminate, size, is_out)
            .await?;
        self.ends(&old, "a terminated instance is reported as such").await?;

        let max_size = self.read().await?.max_size;
        for max_size in [max_size.saturating_add(1), max_size] {
            let set = async || provider.set_max_size(name, max_size).await;
            self.change("the maximum size can be set", set, size, |it| it.max_size == max_size)
                .await?;
        }
        Ok(())
    }

    async fn refusing(&self) -> Outcome {
        let (provider, name, old) = (self.provider, self.name, self.any_member().await?);
        let outcomes = [
            provider.request_replacements(name, std::slice::from_ref(&old)).await,
            provider.withdraw(name, &old).await,
        ];
        let is_refused = |it: &Result<(), Error>| it.as_ref().is_err_and(|it| !it.is_transient());
        require(outcomes.iter().all(is_refused), "what the capabilities lack is refused for good")?;
        (self.pause)().await;
        let group = self.read().await?;
        require(
            is_steady(&group, self.size) && members(&group).contains(&old),
            "a refusal changes nothing",
        )
    }
}
