//! Checks that requests reach an endpoint at every moment of a switch.

use flotilla_e2e::istio::{self, Mesh, Proxy};

use super::timeline::{State, Timeline, WAITS};
use crate::plan::tests::*;

pub fn pods(names: &[&str]) -> Value {
    let pod = |name: &&str| {
        merged(
            endpoint(name),
            &json!({"ip": format!("10.77.2.{}", name.as_bytes()[0]), "port": 0}),
        )
    };
    json!({"status": {"endpoints": names.iter().map(pod).collect::<Value>()}})
}

pub fn routing(routing: &str) -> Value {
    json!({"metadata": {"annotations": {"flotilla.dev/routing": routing}}})
}

pub fn reached(objects: &State, url: &str) -> Vec<String> {
    let mesh = Mesh::new(objects.values())
        .with_gateway(GATEWAY)
        .with_gateway("kubeslice-system/red-istio-egressgateway");
    mesh.send(Proxy::Sidecar("default"), url)
        .backends()
        .into_iter()
        .map(str::to_owned)
        .collect()
}

/// Ends the switch. No request may fail although the objects of one kind and namespace reach the proxies sooner or later
/// than the rest, by less than the first wait. The objects must end as a new import's would.
#[track_caller]
pub fn assert_no_gap(timeline: &mut Timeline, url: &str) {
    timeline.run_for(60);
    let history = &timeline.history;
    let ends = history[1..]
        .iter()
        .map(|(second, _)| *second)
        .chain([i64::MAX]);
    let spans: Vec<_> = history
        .iter()
        .zip(ends)
        .map(|((start, state), end)| (*start, end, state))
        .collect();
    for (start, end, state) in &spans {
        let istio_objects: Vec<&Value> = state
            .values()
            .filter(|object| object["kind"] != "Service")
            .collect();
        istio_objects
            .iter()
            .for_each(|object| istio::admit(object).unwrap());
        let is_near = |other_start: i64, other_end: i64| {
            (other_start - end).max(start - other_end) < WAITS.switch.as_secs()
        };
        for (_, _, other) in spans.iter().filter(|(start, end, _)| is_near(*start, *end)) {
            for group in state
                .keys()
                .chain(other.keys())
                .filter_map(|place| place.split_inclusive('/').next())
            {
                let mut seen = (*state).clone();
                seen.retain(|place, _| !place.starts_with(group));
                seen.extend(
                    timeline
                        .inputs
                        .iter()
                        .map(|input| (input.to_string(), input.clone())),
                );
                seen.extend(
                    (*other)
                        .clone()
                        .into_iter()
                        .filter(|(place, _)| place.starts_with(group)),
                );
                assert!(
                    !reached(&seen, url).is_empty(),
                    "{group} is out of step at {start}: {:#?}",
                    timeline.changes()
                );
            }
        }
    }
    assert_eq!(
        timeline.objects,
        Timeline::among(timeline.inputs.clone(), timeline.import.clone()).objects
    );
}
