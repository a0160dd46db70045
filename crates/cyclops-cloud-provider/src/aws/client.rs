//! Signed calls to the services whose SDKs we leave out. EC2's alone takes 8 GiB of memory to compile.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4,
};
use aws_types::service_config::ServiceConfigKey;
use reqwest::{Method, Url};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::Mutex;

use super::call::{answered, call, unanswered};
use crate::{Error, ErrorKind};

const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded; charset=utf-8");
const RENEW_CREDENTIALS_AHEAD: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Service {
    /// Its name in IAM actions, signatures and hosts.
    pub(super) name: &'static str,
    /// Its name in the settings of endpoints.
    id: &'static str,
    version: &'static str,
}

pub(super) const AUTO_SCALING: Service =
    Service { name: "autoscaling", id: "Auto Scaling", version: "2011-01-01" };
pub(super) const CLOUDFORMATION: Service =
    Service { name: "cloudformation", id: "CloudFormation", version: "2010-05-15" };
pub(super) const EC2: Service = Service { name: "ec2", id: "EC2", version: "2016-11-15" };
pub(super) const EKS: Service = Service { name: "eks", id: "EKS", version: "2017-11-01" };
pub(super) const ELB: Service = Service {
    name: "elasticloadbalancing",
    id: "Elastic Load Balancing v2",
    version: "2015-12-01",
};
pub(super) const STS: Service = Service { name: "sts", id: "STS", version: "2011-06-15" };

pub(super) struct Client {
    http: reqwest::Client,
    config: SdkConfig,
    region: String,
    credential_source: SharedCredentialsProvider,
    credentials: Mutex<Option<Credentials>>,
}

/// The error of a call, with AWS's code if it sent one.
pub(super) struct Failure {
    pub(super) error: Error,
    pub(super) code: String,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl Client {
    pub(super) fn new(config: &SdkConfig, region: &str) -> Result<Self, Error> {
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build();
        let no_credentials =
            || Error::new(ErrorKind::Denied, "no source of AWS credentials is set");
        Ok(Self {
            http: http.map_err(|error| unanswered(&error))?,
            config: config.clone(),
            region: region.to_owned(),
            credential_source: config.credentials_provider().ok_or_else(no_credentials)?,
            credentials: Mutex::default(),
        })
    }

    /// A call in the Query protocol.
    pub(super) async fn query<T: DeserializeOwned>(
        &self,
        service: Service,
        action: &str,
        params: &[(impl AsRef<str> + Sync, impl AsRef<str> + Sync)],
    ) -> Result<T, Failure> {
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", service.version)])
            .extend_pairs(params)
            .finish();
        self.send(service, action, (Method::POST, &[], &body), |xml| {
            quick_xml::de::from_str(xml).map_err(|error| unanswered(&error))
        })
        .await
    }

    /// A read in the REST protocol.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        service: Service,
        action: &str,
        path: &[&str],
    ) -> Result<T, Failure> {
        self.send(service, action, (Method::GET, path, ""), |json| {
            serde_json::from_str(json).map_err(|error| unanswered(&error))
        })
        .await
    }

    async fn send<T>(
        &self,
        service: Service,
        action: &str,
        (method, path, body): (Method, &[&str], &str),
        decode: impl Fn(&str) -> Result<T, Error> + Sync,
    ) -> Result<T, Failure> {
        let last_code = Mutex::new(String::new());
        let attempt = || async {
            let credentials = self.credentials().await?;
            let request = self
                .signed_request(service, (method.clone(), path, body), credentials)
                .map_err(|error| unanswered(&*error))?;
            let response = self.http.execute(request).await.map_err(|error| unanswered(&error))?;
            let (status, headers) = (response.status(), response.headers().clone());
            let text = response.text().await.map_err(|error| unanswered(&error))?;
            if status.is_success() {
                return decode(&text);
            }
            let ErrorDetail { code, message } = ErrorDetail::read(&headers, &text);
            last_code.lock().await.clone_from(&code);
            Err(answered(status.as_u16(), &code, &message))
        };
        let outcome = call(&format!("{}:{action}", service.name), attempt).await;
        outcome.map_err(|error| Failure { error, code: last_code.into_inner() })
    }

    fn signed_request(
        &self,
        service: Service,
        (method, path, body): (Method, &[&str], &str),
        credentials: Credentials,
    ) -> Result<reqwest::Request, Box<dyn std::error::Error>> {
        let mut url = Url::parse(&self.endpoint(service))?;
        if !path.is_empty() {
            url.path_segments_mut().map_err(|()| "no HTTP endpoint")?.pop_if_empty().extend(path);
        }
        let identity = credentials.into();
        let params = v4::SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(service.name)
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let form = (method == Method::POST).then_some(FORM);
        let signable = SignableRequest::new(
            method.as_str(),
            url.as_str(),
            form.into_iter(),
            SignableBody::Bytes(body.as_bytes()),
        )?;
        let (signature, _) = sign(signable, &params.into())?.into_parts();
        let request = http::Request::builder().method(method).uri(url.as_str());
        let request = form.into_iter().fold(request, |it, (name, value)| it.header(name, value));
        let mut request = request.body(body.to_owned())?;
        signature.apply_to_request_http1x(&mut request);
        Ok(request.try_into()?)
    }

    async fn credentials(&self) -> Result<Credentials, Error> {
        let mut cached = self.credentials.lock().await;
        let lasts = |credentials: &Credentials| {
            credentials
                .expiry()
                .is_none_or(|expiry| expiry > SystemTime::now() + RENEW_CREDENTIALS_AHEAD)
        };
        if let Some(credentials) = cached.clone().filter(lasts) {
            return Ok(credentials);
        }
        let fresh = self
            .credential_source
            .provide_credentials()
            .await
            .map_err(|error| unanswered(&error))?;
        Ok(cached.insert(fresh).clone())
    }

    /// As in the SDKs: an endpoint set in code, else the service's own setting, else the general one.
    fn endpoint(&self, service: Service) -> String {
        let config = &self.config;
        let own = || {
            let key = ServiceConfigKey::builder()
                .service_id(service.id)
                .env("AWS_ENDPOINT_URL")
                .profile("endpoint_url");
            config.service_config()?.load_config(key.build().ok()?)
        };
        let general = config.endpoint_url().map(str::to_owned);
        let is_in_code = config.get_origin("endpoint_url").is_client_config();
        let configured = if is_in_code { general } else { own().or(general) };
        configured.unwrap_or_else(|| {
            let [fips, dual_stack] =
                [config.use_fips(), config.use_dual_stack()].map(|it| it == Some(true));
            regional_endpoint(service, &self.region, fips, dual_stack)
        })
    }
}

fn regional_endpoint(service: Service, region: &str, fips: bool, dual_stack: bool) -> String {
    let domain = match (region, dual_stack) {
        (_, false) if region.starts_with("cn-") => "amazonaws.com.cn",
        (_, true) if region.starts_with("cn-") => "api.amazonwebservices.com.cn",
        _ if region.starts_with("eusc-") => "amazonaws.eu",
        (_, false) => "amazonaws.com",
        (_, true) => "api.aws",
    };
    // GovCloud's ordinary endpoint is its FIPS endpoint.
    let is_ordinary = region.starts_with("us-gov-") && !dual_stack;
    let host = match service {
        _ if !fips || is_ordinary => service.name.to_owned(),
        EKS if !dual_stack => "fips.eks".to_owned(),
        _ => format!("{}-fips", service.name),
    };
    format!("https://{host}.{region}.{domain}/")
}

/// EC2 puts its error in a list, and the other services do not.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct ErrorResponse {
    errors: Option<Box<Self>>,
    error: Vec<ErrorDetail>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct ErrorDetail {
    code: String,
    message: String,
}

impl ErrorDetail {
    fn read(headers: &http::HeaderMap, body: &str) -> Self {
        let rest_code = headers.get("x-amzn-errortype").and_then(|it| it.to_str().ok());
        if let Some((code, body)) = rest_code.zip(serde_json::from_str::<Value>(body).ok()) {
            let message = body.get("message").or(body.get("Message")).and_then(Value::as_str);
            let message = message.unwrap_or_default().to_owned();
            return Self { code: code.split(':').take(1).collect(), message };
        }
        let response = quick_xml::de::from_str::<ErrorResponse>(body).unwrap_or_default();
        response.errors.map_or(response.error, |it| it.error).pop().unwrap_or_default()
    }
}

/// A list in the replies of every Query service but EC2.
#[derive(Deserialize)]
pub(super) struct Members<T> {
    #[serde(default = "Vec::new")]
    pub(super) member: Vec<T>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_endpoint_follows_the_partition() {
        for (service, region, fips, dual_stack, host) in [
            (EC2, "eu-west-1", false, false, "ec2.eu-west-1.amazonaws.com"),
            (EC2, "us-east-1", true, false, "ec2-fips.us-east-1.amazonaws.com"),
            (EC2, "us-east-1", false, true, "ec2.us-east-1.api.aws"),
            (EC2, "us-gov-west-1", true, false, "ec2.us-gov-west-1.amazonaws.com"),
            (EC2, "cn-north-1", false, false, "ec2.cn-north-1.amazonaws.com.cn"),
            (ELB, "cn-north-1", false, false, "elasticloadbalancing.cn-north-1.amazonaws.com.cn"),
            (EKS, "us-east-1", true, false, "fips.eks.us-east-1.amazonaws.com"),
        ] {
            let endpoint = regional_endpoint(service, region, fips, dual_stack);
            assert_eq!(endpoint, format!("https://{host}/"));
        }
    }
}
