//! A controller that plans whatever its resource spells out, so that a test can drive the engine directly.

use std::hash::Hash;
use std::io::Write;

use flotilla_core::status::Field;
use flotilla_core::{
    Call, Child, Context, Controller, Declaration, Flags, Kind, Metadata, Plan, Planner, Problem,
    Publisher, Registered, Source, kind,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const PUPPET: &Kind = &Kind::custom("test.flotilla.dev", "v1", "Puppet", "puppets");
const FINALIZER: &str = "test.flotilla.dev/held";
const CHILDREN: [&Kind; 5] = [
    kind::CONFIG_MAP,
    kind::SERVICE,
    kind::DEPLOYMENT,
    kind::SERVICE_MONITOR,
    kind::VIRTUAL_SERVICE,
];

#[derive(Deserialize)]
struct Puppet {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    children: Vec<Wanted>,
    /// A label selector for pods.
    evict: Option<String>,
    /// A label selector for nodes, which are only read.
    nodes: Option<String>,
    warn: Option<String>,
    panic: bool,
    finalizer: Option<bool>,
    call: Option<Append>,
    /// Is listed in a plan that the planner then drops.
    dropped_call: Option<Append>,
}

/// A call that adds a line to the file at this path.
#[derive(Clone, Deserialize)]
struct Append(String);

impl Call for Append {
    type Answer = bool;

    fn identity(&self) -> impl Hash {
        &self.0
    }

    fn describe(&self) -> String {
        format!("append to {}", self.0)
    }

    async fn run(self, publisher: Publisher<bool>) {
        let file = std::fs::File::options()
            .create(true)
            .append(true)
            .open(self.0);
        publisher.publish(
            file.and_then(|mut file| file.write_all(b"called\n"))
                .is_ok(),
        );
    }
}

#[derive(Deserialize)]
struct Wanted {
    #[serde(default)]
    stage: u8,
    manifest: Value,
}

#[derive(Clone, Default, Serialize)]
struct Status {
    #[serde(skip_serializing_if = "Field::is_unchanged")]
    ranges: Field<Vec<Vec<String>>>,
    #[serde(skip_serializing_if = "Field::is_unchanged")]
    availability: Field<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<bool>,
}

#[derive(Deserialize, Serialize)]
struct ServiceCidr {
    spec: ServiceCidrSpec,
}

#[derive(Deserialize, Serialize)]
struct ServiceCidrSpec {
    cidrs: Vec<String>,
}

fn service_cidrs() -> Source<ServiceCidr> {
    Source::new(kind::SERVICE_CIDR).optional()
}

#[derive(clap::Args)]
struct Puppeteer {
    /// Report the Service ranges, through an optional read
    #[arg(long)]
    ranges: bool,
    /// Let plans hold a finalizer
    #[arg(long)]
    finalizers: bool,
}

impl Planner for Puppeteer {
    type Resource = Puppet;
    type Status = Status;

    fn declare(&self) -> Declaration {
        let mut owner = CHILDREN
            .map(|kind| Source::<Metadata>::children(kind).read_by_owner_only())
            .into_iter()
            .fold(Declaration::for_resource(PUPPET), Declaration::owns);
        if self.finalizers {
            owner = owner.holds_finalizers();
        }
        let ranges = self.ranges.then(service_cidrs);
        ranges.into_iter().fold(owner, Declaration::watches)
    }

    fn plan(
        &self,
        Puppet { spec }: &Puppet,
        context: &Context<'_>,
    ) -> Result<Plan<Status>, Problem> {
        assert!(!spec.panic, "told to panic");
        let mut plan = Plan::<Status>::default();
        for Wanted { stage, manifest } in &spec.children {
            let kind = CHILDREN
                .into_iter()
                .find(|kind| manifest["kind"] == kind.name)
                .ok_or_else(|| Problem::invalid("kind", "unknown"))?;
            plan.apply(Child::new(kind, manifest.clone()).stage(*stage));
        }
        if let Some(selector) = &spec.evict {
            context
                .list(&Source::<Metadata>::new(kind::POD).label_selector(selector))?
                .iter()
                .for_each(|pod| plan.evict(&pod.meta));
        }
        if let Some(selector) = &spec.nodes {
            context.list(&Source::<Metadata>::new(kind::NODE).label_selector(selector))?;
        }
        if self.ranges {
            let ranges = context.optional(|| context.list(&service_cidrs()));
            let cidrs = ranges.value.into_iter().map(|it| it.into_view().spec.cidrs);
            let availability = format!("{:?}", ranges.availability);
            plan.status = Status {
                ranges: Field::Set(cidrs.collect()),
                availability: availability.split('(').next().map(str::to_owned).into(),
                answer: None,
            };
        }
        if let Some(held) = spec.finalizer {
            plan.finalizer(FINALIZER, held);
        }
        if let Some(call) = &spec.call {
            plan.status.answer = plan.call(call.clone(), context);
        }
        if let Some(call) = &spec.dropped_call {
            Plan::<()>::default().call(call.clone(), context);
        }
        if let Some(warning) = &spec.warn {
            plan.warn("AsTold", warning);
        }
        Ok(plan)
    }
}

impl Controller for Puppeteer {
    const NAME: &'static str = "puppet";
    const ABOUT: &'static str = "Does as it is told";

    type Command = flotilla_core::NoCommand;

    fn crds(&self) -> Vec<Value> {
        Vec::new()
    }

    fn planners(self, _: &mut Flags) -> anyhow::Result<Vec<Registered>> {
        Ok(vec![Registered::new(self)])
    }
}

fn main() -> std::process::ExitCode {
    flotilla_core::main::<Puppeteer>()
}
