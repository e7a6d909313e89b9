//! How the VirtualServices of Servings and Operations get along with each other, and with the rest of the mesh.
//!
//! A gateway merges all VirtualServices that name one host, and tries them from the oldest to the youngest, with those
//! for `/` last. It never looks under `*` for a host that some VirtualService names. Sidecars merge nothing.

pub mod capture;
mod claim;
mod matches;
mod overlap;
mod pending;
mod view;

pub use self::claim::{Claim, MESH, YIELDS, named_hosts};
pub use self::overlap::Overlaps;
pub use self::view::{VirtualServiceView, virtual_services};
