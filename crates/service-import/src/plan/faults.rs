//! Several faults in one message.

const MAX_FAULTS_SHOWN: usize = 10;

/// The first few faults, for one message.
pub fn first_of(faults: &[String]) -> String {
    match faults.split_at_checked(MAX_FAULTS_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{}; and {} more", shown.join("; "), rest.len()),
        _ => faults.join("; "),
    }
}
