//! How the VirtualServices of Servings and Operations get along with each other, and with the rest of the mesh.
//!
//! A gateway merges all VirtualServices that name one host, and tries them from the oldest to the youngest, with those
//! for `/` last. It never looks under `*` for a host that some VirtualService names. Sidecars merge nothing.

pub mod capture;
mod claim;
mod matches;
mod newcomer;
mod overlap;

use flotilla_core::{Declaration, Watch, kind};

pub use self::claim::{Claim, MESH, YIELDS, named_hosts};
pub use self::newcomer::terms as newcomer_terms;
pub use self::overlap::Overlaps;

/// Declares VirtualServices as children. Both planners share the one watch and its index.
pub fn declare(declaration: Declaration) -> Declaration {
    declaration
        .owns(Watch::fields(
            kind::VIRTUAL_SERVICE,
            &["spec.gateways", "spec.hosts", "spec.http"],
        ))
        .index(kind::VIRTUAL_SERVICE, claim::terms)
}
