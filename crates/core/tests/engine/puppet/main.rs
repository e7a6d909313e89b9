//! A controller that plans whatever its resource spells out, so that a test can drive the engine directly.

use flotilla_core::{
    Child, Context, Controller, Declaration, Flags, Kind, Plan, Planner, Problem, Registered,
    Watch, kind,
};
use serde::Deserialize;
use serde_json::Value;

const PUPPET: &Kind = &Kind::custom("test.flotilla.dev", "v1", "Puppet", "puppets");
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
#[serde(default)]
struct Spec {
    children: Vec<Wanted>,
    /// A label selector for pods.
    evict: Option<String>,
    warn: Option<String>,
    panic: bool,
}

#[derive(Deserialize)]
struct Wanted {
    #[serde(default)]
    stage: u8,
    manifest: Value,
}

#[derive(clap::Args)]
struct Puppeteer {
    /// Report the Service ranges, through an optional read
    #[arg(long)]
    ranges: bool,
}

impl Planner for Puppeteer {
    type Resource = Puppet;

    fn declare(&self) -> Declaration {
        let owner = CHILDREN
            .map(Watch::metadata)
            .into_iter()
            .fold(Declaration::for_resource(PUPPET), Declaration::owns);
        let ranges = self
            .ranges
            .then(|| Watch::fields(kind::SERVICE_CIDR, &["spec.cidrs"]).optional());
        ranges.into_iter().fold(owner, Declaration::watches)
    }

    fn plan(&self, Puppet { spec }: &Puppet, context: &Context<'_>) -> Result<Plan, Problem> {
        assert!(!spec.panic, "told to panic");
        let mut plan = Plan::default();
        for Wanted { stage, manifest } in &spec.children {
            let kind = CHILDREN
                .into_iter()
                .find(|kind| manifest["kind"] == kind.name)
                .ok_or_else(|| Problem::invalid("kind", "unknown"))?;
            plan.apply(Child::new(kind, manifest.clone()).stage(*stage));
        }
        if let Some(selector) = &spec.evict {
            context
                .watch(Watch::metadata(kind::POD).label_selector(selector))?
                .iter()
                .for_each(|pod| plan.evict(pod));
        }
        if self.ranges {
            let ranges = context.optional(|| context.list(kind::SERVICE_CIDR));
            plan.set_status(
                "ranges",
                Value::from_iter(
                    ranges
                        .value
                        .iter()
                        .map(|it| it.body()["spec"]["cidrs"].take()),
                ),
            );
            plan.set_status(
                "availability",
                format!("{:?}", ranges.availability).split('(').next(),
            );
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
