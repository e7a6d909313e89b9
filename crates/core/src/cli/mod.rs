//! Flags, files, output and `main`.

mod commands;
mod diff;
mod entry;
mod files;
mod flags;
mod inspect;
pub mod output;
mod peer_secret;
mod render;
mod snapshot;
#[cfg(test)]
mod tests;

pub use self::entry::{Controller, NoCommand, OwnCommand, main};
pub use self::flags::Flags;
pub use self::inspect::{Inspected, inspect};
pub use self::output::Format;
pub use self::peer_secret::PeerSecret;
