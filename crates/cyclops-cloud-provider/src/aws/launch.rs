//! What a group would launch now, and whether an instance is that.

use std::fmt;

use aws_sdk_autoscaling::types::{AutoScalingGroup, Instance, LaunchTemplateSpecification};

use crate::Difference;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Configuration(String),
    Template {
        id: String,
        version: String,
    },
    /// No known source: the instance was attached, or its launch configuration has been deleted.
    None,
}

/// One thing that a group may launch.
#[derive(Clone, Debug)]
pub(super) struct Launch {
    pub(super) source: Source,
    /// The image, set only where it can change without the source changing.
    pub(super) image: Option<String>,
}

#[derive(Debug)]
pub(super) struct Launches {
    pub(super) base: Launch,
    /// Each override with its instance type, unless it goes by requirements.
    pub(super) overrides: Vec<(Option<String>, Launch)>,
}

impl Source {
    fn new(configuration: Option<&str>, template: Option<&LaunchTemplateSpecification>) -> Self {
        match (configuration, template) {
            (Some(name), _) => Self::Configuration(name.to_owned()),
            (None, Some(template)) => Self::Template {
                id: template.launch_template_id().unwrap_or_default().to_owned(),
                version: template.version().unwrap_or("$Default").to_owned(),
            },
            (None, None) => Self::None,
        }
    }

    pub(super) fn is_alias(&self) -> bool {
        matches!(self, Self::Template { version, .. } if version.starts_with('$'))
    }

    /// All that the Go observer compares.
    fn label(&self) -> &str {
        match self {
            Self::Configuration(label) | Self::Template { version: label, .. } => label,
            Self::None => "",
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Configuration(name) => write!(f, "launch configuration {name}"),
            Self::Template { id, version } => write!(f, "launch template {id} version {version}"),
            Self::None => f.write_str("no launch template"),
        }
    }
}

impl Launches {
    /// The launches as the group states them, with aliases and parameters unresolved.
    pub(super) fn of(group: &AutoScalingGroup) -> Self {
        let mixed = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
        let template =
            group.launch_template().or(mixed.and_then(|it| it.launch_template_specification()));
        let base = Source::new(group.launch_configuration_name(), template);
        let overrides = mixed.iter().flat_map(|mixed| mixed.overrides()).map(|it| {
            let source = it.launch_template_specification().map(|own| Source::new(None, Some(own)));
            let launch = Launch {
                source: source.unwrap_or(base.clone()),
                image: it.image_id().map(str::to_owned),
            };
            (it.instance_type().map(str::to_owned), launch)
        });
        Self { overrides: overrides.collect(), base: Launch { source: base, image: None } }
    }

    pub(super) fn each_mut(&mut self) -> impl Iterator<Item = &mut Launch> {
        self.overrides.iter_mut().map(|(_, launch)| launch).chain([&mut self.base])
    }

    /// An instance is current if it is anything that the group could launch, or cannot be compared.
    pub(super) fn compare(&self, instance: &Instance, image: Option<&str>) -> Option<Difference> {
        let has = Source::new(instance.launch_configuration_name(), instance.launch_template());
        let fits =
            |kind: &Option<String>| kind.is_none() || kind.as_deref() == instance.instance_type();
        let own = self.overrides.iter().filter(|(kind, _)| fits(kind)).map(|(_, launch)| launch);
        let mut options: Vec<_> = own.collect();
        if options.is_empty() {
            options.push(&self.base);
        }
        let is_unknown =
            |launch: &&Launch| launch.source.is_alias() || launch.source == Source::None;
        if has.is_alias() || options.iter().any(is_unknown) {
            return None;
        }
        let mut images = Vec::new();
        for launch in options.iter().filter(|launch| launch.source == has) {
            images.push(launch.image.as_deref().filter(|wanted| Some(*wanted) != image)?);
        }
        if let Some(wanted) = images.first() {
            let difference =
                Difference::new(format!("image {}", image?), format!("image {wanted}"));
            return Some(difference.with_needs_opt_in(true));
        }
        let difference = Difference::new(has.to_string(), options.first()?.source.to_string());
        Some(difference.with_needs_opt_in(has.label() == self.base.source.label()))
    }
}

#[cfg(test)]
mod tests {
    use aws_sdk_autoscaling::types::{
        LaunchTemplate, LaunchTemplateOverrides, MixedInstancesPolicy,
    };

    use super::*;

    /// Written as `id:version`.
    fn template(text: &str) -> Option<LaunchTemplateSpecification> {
        let (id, version) = text.split_once(':')?;
        Some(LaunchTemplateSpecification::builder().launch_template_id(id).version(version).build())
    }

    fn group(source: &str) -> Launches {
        let configuration = template(source).is_none().then(|| source.to_owned());
        let group = AutoScalingGroup::builder().set_launch_configuration_name(configuration);
        Launches::of(&group.set_launch_template(template(source)).build())
    }

    /// What the instance lacks, and whether that needs an opt-in.
    fn verdict(
        launches: &Launches,
        source: &str,
        kind: &str,
        image: &str,
    ) -> Option<(String, bool)> {
        let configuration =
            (!source.is_empty() && template(source).is_none()).then(|| source.to_owned());
        let instance = Instance::builder()
            .instance_type(kind)
            .set_launch_configuration_name(configuration)
            .set_launch_template(template(source));
        launches.compare(&instance.build(), Some(image)).map(|it| (it.wants, it.needs_opt_in))
    }

    #[test]
    fn only_a_difference_in_name_or_number_is_acted_on_by_default() {
        for (wants, has, needs_opt_in) in [
            ("a:2", "a:2", None),
            ("old", "old", None),
            ("a:2", "a:1", Some(false)),
            ("new", "old", Some(false)),
            ("a:1", "old", Some(false)),
            ("a:1", "", Some(false)),
            ("b:1", "a:1", Some(true)),
            ("a:$Latest", "a:1", None),
            ("a:2", "a:$Default", None),
        ] {
            let found =
                verdict(&group(wants), has, "m", "ami").map(|(_, needs_opt_in)| needs_opt_in);
            assert_eq!(found, needs_opt_in, "{has} in a group of {wants}");
        }
    }

    #[test]
    fn an_instance_is_measured_against_the_override_of_its_type() {
        let of_type = |kind| LaunchTemplateOverrides::builder().instance_type(kind);
        let mixed = LaunchTemplate::builder()
            .set_launch_template_specification(template("base:3"))
            .overrides(of_type("plain").build())
            .overrides(of_type("arm").set_launch_template_specification(template("arm:7")).build())
            .overrides(of_type("gpu").image_id("ami-gpu").build());
        let policy = MixedInstancesPolicy::builder().launch_template(mixed.build()).build();
        let launches =
            Launches::of(&AutoScalingGroup::builder().mixed_instances_policy(policy).build());
        let lacks = |wants: &str, needs_opt_in| Some((wants.to_owned(), needs_opt_in));
        for (has, kind, image, expected) in [
            ("base:3", "plain", "ami", None),
            ("base:3", "dropped", "ami", None),
            ("arm:7", "arm", "ami", None),
            ("base:3", "gpu", "ami-gpu", None),
            ("base:2", "plain", "ami", lacks("launch template base version 3", false)),
            ("arm:3", "arm", "ami", lacks("launch template arm version 7", true)),
            ("base:3", "gpu", "ami", lacks("image ami-gpu", true)),
        ] {
            assert_eq!(verdict(&launches, has, kind, image), expected, "{has} {kind}");
        }
    }
}
