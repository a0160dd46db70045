use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, Deserializer, de::Error as _};

/// People write "never" as the last day of 9999, which is just past the last time that fits.
pub(crate) fn saturating<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Time>, D::Error> {
    let read = |text: String| match text.parse() {
        Err(_) if text.starts_with("9999-12-3") => {
            Timestamp::from_second(Timestamp::MAX.as_second())
        }
        parsed => parsed,
    };
    Option::deserialize(deserializer)?
        .map(|text| read(text).map(Time).map_err(D::Error::custom))
        .transpose()
}
