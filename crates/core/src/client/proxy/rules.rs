//! Which proxy a request goes through, by the rules that kubectl has from Go.
//!
//! kube and hyper-util each have a matcher for `NO_PROXY`, and neither agrees with kubectl: kube's refuses a trailing
//! comma and takes `example.com` for that one host, and hyper-util's knows no ports and no `*.example.com`.

use std::net::IpAddr;

use anyhow::{Context, bail};
use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

/// The settings of `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. It has no `Debug`, as a proxy's URL can hold a password.
#[derive(Clone, Default)]
pub struct Proxies {
    https: Option<Setting>,
    http: Option<Setting>,
    no_proxy: String,
}

/// A proxy's URL, which is parsed only when it applies, so that a bad one stops no other request.
#[derive(Clone)]
pub(super) struct Setting {
    pub name: &'static str,
    pub url: String,
}

impl Proxies {
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// A name in capitals counts before the same in lower case, and an empty variable is the same as none.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let read = |name: &str| {
            [name, &name.to_ascii_lowercase()]
                .into_iter()
                .filter_map(&variable)
                .find(|value| !value.trim().is_empty())
        };
        let setting = |name| read(name).map(|url| Setting { name, url });
        Self {
            https: setting("HTTPS_PROXY"),
            http: setting("HTTP_PROXY"),
            no_proxy: read("NO_PROXY").unwrap_or_default().to_ascii_lowercase(),
        }
    }

    /// The proxy for requests to `target`, or `None` if they go straight there.
    pub(super) fn choose(&self, target: &Uri) -> anyhow::Result<Option<Proxy>> {
        let (setting, default_port) = if is_https(target) {
            (&self.https, 443)
        } else {
            (&self.http, 80)
        };
        let Some(setting) = setting else {
            return Ok(None);
        };
        let host = without_brackets(target.host().unwrap_or_default()).to_ascii_lowercase();
        let port = target.port_u16().unwrap_or(default_port);
        let is_loopback =
            host == "localhost" || address(&host).is_some_and(|address| address.is_loopback());
        if is_loopback
            || self
                .no_proxy
                .split(',')
                .any(|entry| covers(entry.trim(), &host, port))
        {
            return Ok(None);
        }
        setting.parse().map(Some)
    }
}

/// Whether one entry of `NO_PROXY` exempts this host and port. An entry that makes no sense exempts nothing.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(range) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|address| range.contains(&address));
    }
    // The colons of a bare IPv6 address start no port.
    let name = match entry.rsplit_once(':').filter(|_| address(entry).is_none()) {
        Some((name, only)) if only.is_empty() || only.parse() == Ok(port) => without_brackets(name),
        Some(_) => return false,
        None => entry,
    };
    if let Some(host) = address(host) {
        return address(name) == Some(host);
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[derive(Clone)]
pub(super) struct Proxy {
    /// The URL has a scheme, a port and no credentials, so it can be shown.
    pub url: Uri,
    /// A user and a password.
    pub credentials: Option<(String, String)>,
}

impl Proxy {
    pub fn is_socks(&self) -> bool {
        self.url.scheme_str() == Some("socks5")
    }
}

impl Setting {
    /// No error quotes the URL, as it may hold a password.
    pub fn parse(&self) -> anyhow::Result<Proxy> {
        let Self { name, url } = self;
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        let (scheme, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => ("http", 80),
            "https" => ("https", 443),
            "socks5" | "socks5h" => ("socks5", 1080),
            _ => bail!("{name}: a proxy's URL must start with http://, https:// or socks5://"),
        };
        let (user_info, rest) = rest
            .rsplit_once('@')
            .map_or((None, rest), |(user_info, rest)| (Some(user_info), rest));
        let credentials = user_info.map(|user_info| {
            let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            (decode(user), decode(password))
        });
        let url = format!("{scheme}://{rest}")
            .parse::<Uri>()
            .ok()
            .and_then(|url| {
                let (host, authority) = (
                    url.host().filter(|host| !host.is_empty())?,
                    url.authority()?,
                );
                let port = if authority == host {
                    default_port
                } else {
                    url.port_u16()?
                };
                format!("{scheme}://{host}:{port}").parse().ok()
            });
        let url = url.with_context(|| {
            format!("{name}: expected a proxy's URL, such as http://proxy.example:3128")
        })?;
        Ok(Proxy { url, credentials })
    }
}

pub(super) fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

fn address(host: &str) -> Option<IpAddr> {
    host.parse::<IpAddr>()
        .ok()
        .map(|address| address.to_canonical())
}

fn without_brackets(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(variables: &[(&str, &str)], target: &str) -> anyhow::Result<Option<Proxy>> {
        let variable = |wanted: &str| {
            variables
                .iter()
                .find(|(name, _)| *name == wanted)
                .map(|(_, it)| it.to_string())
        };
        Proxies::from_variables(variable).choose(&target.parse().unwrap())
    }

    #[test]
    fn no_proxy_exempts_names_addresses_ranges_and_ports() {
        for (no_proxy, target, is_exempt) in [
            ("example.com", "example.com", true),
            ("example.com", "API.Example.com:6443", true),
            ("example.com", "badexample.com", false),
            (".example.com", "example.com", false),
            ("*.example.com", "a.b.example.com", true),
            ("example.com:443", "example.com", true),
            ("example.com:443", "example.com:6443", false),
            ("a, ,*,", "10.0.0.1", true),
            (",", "example.com.", false),
            ("0.1", "10.0.0.1", false),
            ("10.0.0.5/8", "10.200.0.1", true),
            ("fd00::/8", "[fd00::1]:6443", true),
            ("fd00:0::1", "[fd00::1]:6443", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("[fd00::1]:443", "[fd00::1]:6443", false),
            ("", "localhost:6443", true),
            ("", "127.8.0.1", true),
            ("", "[::1]", true),
        ] {
            let chosen = choose(
                &[("HTTPS_PROXY", "proxy"), ("no_proxy", no_proxy)],
                &format!("https://{target}"),
            );
            assert_eq!(
                chosen.unwrap().is_none(),
                is_exempt,
                "{no_proxy} for {target}"
            );
        }
    }

    #[test]
    fn each_scheme_has_its_own_variable() {
        let variables = [
            ("HTTPS_PROXY", "a"),
            ("https_proxy", "b"),
            ("HTTP_PROXY", ""),
            ("http_proxy", "socks5h://c/"),
        ];
        let url = |target| choose(&variables, target).unwrap().unwrap().url;
        assert_eq!(url("https://example.com"), "http://a:80/");
        assert_eq!(url("http://example.com"), "socks5://c:1080/");
        assert!(
            choose(&variables[..2], "http://example.com")
                .unwrap()
                .is_none()
        );
    }

    #[test]
    fn credentials_are_decoded_and_never_shown() {
        let proxy = choose(
            &[("HTTPS_PROXY", "me:s@c/r%3At@proxy:3128")],
            "https://example.com",
        )
        .unwrap()
        .unwrap();
        assert_eq!(proxy.url, "http://proxy:3128/");
        assert_eq!(
            proxy.credentials,
            Some(("me".to_owned(), "s@c/r:t".to_owned()))
        );
        for url in [
            "ftp://me:secret@proxy",
            "http://me:secret",
            "me:secret@",
            "me:secret@pro xy",
        ] {
            let error = format!(
                "{:#}",
                choose(&[("HTTPS_PROXY", url)], "https://example.com")
                    .err()
                    .unwrap()
            );
            assert!(
                error.starts_with("HTTPS_PROXY: ") && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
