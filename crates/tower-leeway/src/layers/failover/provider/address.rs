//! A provider's base URL, and the credentials, headers and query that go with each request.

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Uri};

use super::Provider;
use crate::inspect::credentials::{is_credential, is_secret_parameter};
use crate::util::url::{escape, host_label, pairs};

impl Provider {
    /// Changes the base URL, as for a proxy or a test server. A [`Preset`](crate::Preset) adds its usual path,
    /// such as `/v1`, to a URL that has none.
    pub fn base_url(mut self, url: impl AsRef<str>) -> Self {
        let base = url.as_ref().trim().parse::<Uri>().ok().filter(|base| {
            matches!(base.scheme_str(), Some("http" | "https"))
                && base.host().is_some_and(|host| !host.is_empty())
        });
        let Some(base) = base else {
            return self.with_mistake("its base URL is not of the form https://host/path");
        };
        if base
            .authority()
            .is_some_and(|authority| authority.as_str() != host_label(&base))
        {
            return self.with_mistake("its base URL has a user name; give credentials as a header");
        }
        // The client would take an unreadable port for the scheme's usual one.
        if base.port_u16().is_none() && base.host() != Some(host_label(&base)) {
            return self.with_mistake("its base URL has a port that is not a number up to 65535");
        }
        let usual_path = self.quirks.as_ref().map_or("", |quirks| quirks.base_path());
        if !usual_path.is_empty() && base.path_and_query().is_none_or(|target| target == "/") {
            return self.base_url([base.to_string().trim_end_matches('/'), usual_path].concat());
        }
        self.has_credential |= pairs(base.query()).any(is_secret_parameter);
        self.base = base;
        self
    }

    /// Sends `key` as `Authorization: Bearer`.
    pub fn bearer(self, key: impl AsRef<str>) -> Self {
        match key.as_ref().trim() {
            "" => self.with_mistake("its key is empty"),
            key => self.secret_header(AUTHORIZATION, format!("Bearer {key}")),
        }
    }

    /// Sends a credential in a header.
    pub fn secret_header(self, name: impl AsRef<str>, key: impl AsRef<str>) -> Self {
        match key.as_ref().trim() {
            "" => self.with_mistake("its key is empty"),
            key => self.with_header(name.as_ref(), key, true),
        }
    }

    /// Sends a header with every request, in place of the caller's.
    pub fn header(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.with_header(name.as_ref(), value.as_ref(), false)
    }

    /// Sends a credential as a query parameter.
    pub fn secret_query(mut self, name: impl AsRef<str>, key: impl AsRef<str>) -> Self {
        self.has_credential = true;
        match key.as_ref().trim() {
            "" => self.with_mistake("its key is empty"),
            key => self.query(name, key),
        }
    }

    /// Sends a query parameter with every request, in place of the caller's.
    pub fn query(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let pair = format!("{}={}", escape(name.as_ref()), escape(value.as_ref()));
        self.has_credential |= is_secret_parameter(&pair);
        self.query.push(pair);
        self
    }

    /// Lets a header of the caller's reach this provider. Of a request meant for another provider
    /// only a few harmless ones do, such as `Accept` and `Content-Type`.
    pub fn forward_header(mut self, name: impl AsRef<str>) -> Self {
        match HeaderName::try_from(name.as_ref()) {
            Ok(name) => self.forwarded.push(name),
            Err(_) => return self.with_mistake("a header to forward has an invalid name"),
        }
        self
    }

    /// The values in its headers and query that are marked or named as credentials.
    #[cfg(feature = "config")]
    pub(crate) fn credentials(&self) -> impl Iterator<Item = String> {
        let in_headers = (self.headers.values().filter(|value| value.is_sensitive()))
            // Without a scheme such as `Bearer`.
            .filter_map(|value| value.to_str().ok()?.split(' ').next_back());
        let in_query = (self.own_pairs().filter(|pair| is_secret_parameter(pair)))
            .filter_map(|pair| Some(pair.split_once('=')?.1))
            .flat_map(crate::util::url::spellings);
        in_headers.map(str::to_owned).chain(in_query)
    }

    /// The encoded pairs that it adds to every query.
    pub(in crate::layers::failover) fn own_pairs(&self) -> impl Iterator<Item = &str> + Clone {
        pairs(self.base.query()).chain(self.query.iter().map(String::as_str))
    }

    fn with_header(mut self, name: &str, value: &str, secret: bool) -> Self {
        // The name is not quoted back: it may be a key given in the wrong place.
        let Ok(name) = HeaderName::try_from(name) else {
            return self.with_mistake("one of its headers has an invalid name");
        };
        let Ok(mut value) = HeaderValue::try_from(value) else {
            return self.with_mistake(format!(
                "the value of its {name} header has a line break or a control character"
            ));
        };
        value.set_sensitive(secret || is_credential(&name, &value));
        self.has_credential |= value.is_sensitive();
        self.headers.insert(name, value);
        self
    }
}
