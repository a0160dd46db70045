use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A node's `spec.providerID`: `<provider>://<id>`, where the provider gives the ID its meaning.
///
/// ```
/// use cyclops_api::node::ProviderId;
///
/// let id: ProviderId = "aws:///us-east-1a/i-0abc".parse()?;
/// assert_eq!((id.aws_zone(), id.aws_instance_id()), (Some("us-east-1a"), Some("i-0abc")));
///
/// let id: ProviderId = "gce://project/zone/name".parse()?;
/// assert_eq!((id.provider(), id.id(), id.aws_instance_id()), ("gce", "project/zone/name", None));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct ProviderId {
    provider: String,
    id: String,
}

/// Why a string is not a [`ProviderId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a provider ID, which has the form name://id")]
pub struct ParseProviderIdError(String);

impl ProviderId {
    /// What comes before `://`.
    pub fn provider(&self) -> &str {
        &self.provider
    }

    /// All that comes after `://`, with any leading `/`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The instance's ID, if this is an EC2 instance. A Fargate node is not.
    pub fn aws_instance_id(&self) -> Option<&str> {
        self.aws().map(|(_, instance)| instance)
    }

    /// The instance's zone, if this is an EC2 instance and the ID names one.
    pub fn aws_zone(&self) -> Option<&str> {
        self.aws()?.0
    }

    fn aws(&self) -> Option<(Option<&str>, &str)> {
        let mut parts = self.id.rsplit('/').filter(|part| !part.is_empty());
        let (instance, zone) = (parts.next()?, parts.next());
        let digits = instance.strip_prefix("i-").filter(|digits| !digits.is_empty())?;
        let is_ec2 = self.provider == "aws"
            && parts.next().is_none()
            && digits.chars().all(|c| c.is_ascii_alphanumeric());
        is_ec2.then_some((zone, instance))
    }
}

impl FromStr for ProviderId {
    type Err = ParseProviderIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once("://") {
            Some((provider, id)) if !provider.is_empty() && !id.trim_matches('/').is_empty() => {
                Ok(Self { provider: provider.to_owned(), id: id.to_owned() })
            }
            _ => Err(ParseProviderIdError(text.to_owned())),
        }
    }
}

/// Exactly the text that it was parsed from.
impl fmt::Display for ProviderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.provider, self.id)
    }
}

impl TryFrom<String> for ProviderId {
    type Error = ParseProviderIdError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<ProviderId> for String {
    fn from(id: ProviderId) -> Self {
        id.to_string()
    }
}
