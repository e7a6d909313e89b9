//! Runs the manual's own commands, so that what is tested is what users copy.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Instant;
use std::{env, fs};

use regex::Regex;
use tempfile::NamedTempFile;

use crate::process::isolated;
use crate::{Cluster, eventually, output_of, run, sandbox};

/// A fenced block of a page.
pub struct Block {
    pub language: String,
    pub text: String,
    /// The prose between the block before and this one.
    lead: String,
}

/// The blocks under the second-level heading that starts with `heading`, or before the first if that is empty.
pub fn section(page: &str, heading: &str) -> Vec<Block> {
    let text = fs::read_to_string(sandbox::repository().join("docs").join(page)).expect("a page");
    let section = text
        .split("\n## ")
        .find(|section| section.starts_with(heading))
        .unwrap_or_else(|| panic!("{page} has no section {heading}"));
    let parts = Vec::from_iter(section.split("```"));
    let block = |pair: &[&str]| {
        let (language, body) = pair[1].split_once('\n').expect("a line after the fence");
        // A block in a numbered step is indented, as its closing fence is.
        let margin = body.len() - body.trim_end_matches(' ').len();
        let lines = body.trim_end_matches(' ').split_inclusive('\n');
        Block {
            language: language.to_owned(),
            text: String::from_iter(lines.map(|line| line.get(margin..).unwrap_or("\n"))),
            lead: pair[0].to_owned(),
        }
    };
    parts.chunks_exact(2).map(block).collect()
}

/// The text of those blocks of a section that are in `language`.
pub fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let of_language = |block: Block| (block.language == language).then_some(block.text);
    let found = Vec::from_iter(section(page, heading).into_iter().filter_map(of_language));
    assert!(!found.is_empty(), "{heading} has no {language}");
    found
}

/// A reader's shell, as the cluster's administrator. It keeps its directory and what it exports between commands.
pub struct Terminal {
    state: NamedTempFile,
}

impl Terminal {
    /// It has `helm` and `kubectl`, and nothing of the user's own configuration.
    pub fn open(directory: &Path) -> Self {
        let tools = sandbox::scratch_dir().join("terminal");
        if fs::create_dir(&tools).is_ok() {
            for tool in ["helm", "kubectl"] {
                std::os::unix::fs::symlink(sandbox::tool(tool), tools.join(tool)).expect("a link");
            }
        }
        let terminal = Self::blank();
        let mut shell = terminal.command(":");
        let path = env::var("PATH").expect("a PATH");
        shell.env("PATH", format!("{}:{path}", tools.display()));
        shell.env("KUBECONFIG", Cluster::kubeconfig("admin"));
        output_of(shell.current_dir(directory));
        terminal
    }

    /// Another terminal, which starts where this one is now.
    pub fn split(&self) -> Self {
        let other = Self::blank();
        fs::copy(&self.state, &other.state).expect("the sandbox is writable");
        other
    }

    /// Runs a script, which stops at the first command that fails, and returns its standard output.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        output_of(&mut self.command(script))
    }

    /// Does what a reader would: saves each manifest that the prose says to save, and runs each command.
    pub fn follow<'a>(&self, blocks: impl IntoIterator<Item = &'a Block>) {
        static SAVE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?s)Save\s.*?\sas\s`([\w.-]+)`").expect("a pattern"));
        for block in blocks {
            let started = Instant::now();
            match (block.language.as_str(), SAVE.captures(&block.lead)) {
                ("sh", _) => drop(self.run(&block.text)),
                ("console", _) => self.replay(&block.text),
                (_, Some(name)) => {
                    self.run(&format!("cat >{} <<'END'\n{}END", &name[1], block.text));
                }
                _ => continue,
            }
            let first = block.text.lines().next().unwrap_or_default();
            println!("{:5.1} s  {first}", started.elapsed().as_secs_f32());
        }
    }

    /// Runs each command of a transcript, and checks that it prints the lines that follow it there.
    fn replay(&self, transcript: &str) {
        for step in format!("\n{transcript}").split("\n$ ").skip(1) {
            let lines = Vec::from_iter(step.lines());
            let last = lines.iter().position(|line| !line.ends_with(['\\', '|']));
            let (command, shown) = lines.split_at(last.expect("a whole command") + 1);
            let command = command.join("\n");
            let attempt = || {
                let ran = run(&mut self.command(&format!("exec 2>&1\n{command}")));
                let mut printed = ran.stdout.lines().map(comparable);
                let is_printed = |line: &&str| printed.any(|it| it == comparable(line));
                if ran.code == 0 && shown.iter().all(is_printed) {
                    return Ok(());
                }
                let (code, shown) = (ran.code, shown.join("\n"));
                Err(format!(
                    "`{command}` exited with {code}, and printed\n{}where the manual shows\n{shown}",
                    ran.stdout
                ))
            };
            // A reader takes longer than the cluster does. So what only looks is repeated, and what changes is not.
            if command.contains(" get ") || command.contains(" --rm ") {
                eventually("what the manual shows", attempt);
            } else if let Err(difference) = attempt() {
                panic!("{difference}");
            }
        }
    }

    fn blank() -> Self {
        let state = NamedTempFile::new_in(sandbox::scratch_dir());
        Self {
            state: state.expect("the sandbox is writable"),
        }
    }

    fn command(&self, script: &str) -> Command {
        let keep =
            r#"source "$0"; trap '{ export -p; export -pf; echo "cd ${PWD@Q}"; } >"$0"' EXIT"#;
        let mut bash = isolated(PathBuf::from("bash"));
        bash.args(["-euo", "pipefail", "-c", &format!("{keep}\n{script}")]);
        bash.arg(self.state.path());
        bash
    }
}

/// A line of output without what differs from run to run: the columns' widths, ages, times and cluster IPs.
fn comparable(line: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\b(\d+[ms])+\b|\d{4}-\d\d-\d\dT[\d:]+Z|10\.96\.\d+\.\d+").expect("a pattern")
    });
    Vec::from_iter(VARYING.replace_all(line, "_").split_whitespace()).join(" ")
}
