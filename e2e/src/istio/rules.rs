//! Which rule of some VirtualServices takes a request.

use flotilla_core::shapes::json::{fields, items, text};
use regex::Regex;
use serde_json::Value;

use super::Request;

/// A rule with one item of its `match`, which is null if it has none. Envoy gets a route for each.
pub struct Rule<'a> {
    pub virtual_service: &'a Value,
    pub body: &'a Value,
    condition: &'a Value,
}

/// The first rule that matches. `virtual_services` are merged in their order, but for the rules that catch everything,
/// which go last.
pub fn select<'a>(
    virtual_services: &[&'a Value],
    is_http: bool,
    request: &Request,
) -> Option<Rule<'a>> {
    let mut merged = Vec::new();
    for &virtual_service in virtual_services {
        let mut rules: Vec<Rule<'_>> =
            items(&virtual_service["spec"][if is_http { "http" } else { "tcp" }])
                .flat_map(|body| {
                    let conditions = items(&body["match"])
                        .chain(body["match"][0].is_null().then_some(&Value::Null));
                    conditions.map(move |condition| Rule {
                        virtual_service,
                        body,
                        condition,
                    })
                })
                .filter(|rule| {
                    rule.condition
                        .get("port")
                        .is_none_or(|port| port == request.port)
                })
                .collect();
        if let Some(last) = rules.iter().position(Rule::catches_all) {
            rules.truncate(last + 1);
        }
        merged.extend(rules);
    }
    merged.sort_by_key(Rule::catches_all);
    merged.into_iter().find(|rule| rule.matches(request))
}

/// Whether any HTTP rule applies to a port. Without one, a sidecar ignores the VirtualService there.
pub fn any_for_port(virtual_service: &Value, port: u16) -> bool {
    let applies = |condition: &Value| condition.get("port").is_none_or(|only| only == port);
    items(&virtual_service["spec"]["http"])
        .any(|rule| rule["match"][0].is_null() || items(&rule["match"]).any(applies))
}

impl Rule<'_> {
    fn catches_all(&self) -> bool {
        fields(self.condition).all(|(field, wanted)| match field.as_str() {
            "uri" => wanted["prefix"] == "/" || wanted["regex"] == ".*",
            other => other == "port",
        })
    }

    fn matches(&self, request: &Request) -> bool {
        let without_query = request.path.split('?').next().unwrap_or_default();
        fields(self.condition).all(|(field, wanted)| match field.as_str() {
            "port" => true,
            "gateways" => items(wanted).any(|gateway| *gateway == *request.gateway),
            "uri" => matches(wanted, without_query),
            "authority" => matches(wanted, &request.authority),
            "headers" => fields(wanted).all(|(header, pattern)| {
                let sent = request.headers.get(header);
                sent.is_some_and(|value| matches(pattern, value))
            }),
            "withoutHeaders" => fields(wanted).all(|(header, barred)| {
                assert_eq!(header, ":path", "no other header is modelled");
                !matches(barred, &request.path)
            }),
            other => panic!("a match on {other} is not modelled"),
        })
    }

    /// The request as the rule passes it on. A new `uri` takes the place of the part that was matched.
    pub fn rewritten(&self, request: &Request) -> Request {
        let (mut request, rewrite, uri) = (
            request.clone(),
            &self.body["rewrite"],
            &self.condition["uri"],
        );
        if let Some(authority) = rewrite["authority"].as_str() {
            request.authority = authority.to_owned();
        }
        if let Some(new) = rewrite["uri"].as_str() {
            let matched = uri["prefix"]
                .as_str()
                .or(uri["exact"].as_str())
                .unwrap_or("/");
            request.path = request.path.replacen(matched, new, 1);
        }
        request
    }
}

/// Istio's `StringMatch`. A regular expression must match the whole text.
fn matches(pattern: &Value, found: &str) -> bool {
    fields(pattern).all(|(kind, wanted)| match kind.as_str() {
        "exact" => found == text(wanted),
        "prefix" => found.starts_with(text(wanted)),
        "regex" => Regex::new(&format!("^(?:{})$", text(wanted)))
            .unwrap()
            .is_match(found),
        other => panic!("{other} is no kind of match"),
    })
}
