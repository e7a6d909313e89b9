//! Runs other programs.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::sandbox;

/// How a program ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// The output of a program that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let Ran {
        code,
        stdout,
        stderr,
    } = run(command);
    assert_eq!(code, 0, "{command:?} failed:\n{stdout}{stderr}");
    stdout
}

/// Returns a command with an empty environment, so that it cannot use the user's kubeconfig or proxies.
pub(crate) fn isolated(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("HOME", sandbox::scratch_dir())
        .stdin(Stdio::null());
    command
}
