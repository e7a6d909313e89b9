//! Reads manifests in the forms that people have them.

use std::borrow::Cow;
use std::fs;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use encoding_rs::UTF_8;

use super::documents::{Found, MAX_BYTES, NotAnObject, for_each_object};
use crate::cli::output::say;

/// Calls `pick` with each object in these files and folders, in order, and with its file's name. `-` is standard input.
pub(super) fn read<T>(
    paths: &[PathBuf],
    mut pick: impl FnMut(&Arc<str>, Found<'_>) -> anyhow::Result<Option<T>>,
) -> anyhow::Result<Vec<T>> {
    let (mut picked, mut room) = (Vec::new(), MAX_BYTES);
    for path in paths
        .iter()
        .map(|path| files_in(path, true))
        .collect::<anyhow::Result<Vec<_>>>()?
        .concat()
    {
        let source: Arc<str> = if path == Path::new("-") {
            "standard input".into()
        } else {
            path.to_string_lossy().into()
        };
        let before = picked.len();
        let mut take = |found: Found<'_>| pick(&source, found).map(|it| picked.extend(it));
        let is_in_folder = !paths.contains(&path);
        let outcome = bytes_of(&path, &mut room).and_then(|bytes| {
            let text = decode(&bytes)?;
            ensure!(!(is_in_folder && is_helms(&path, &text)), NotAnObject);
            for_each_object(&text, &mut take)
        });
        match outcome {
            // A folder of manifests often has a kustomization or Helm values in it too.
            Err(error) if error.is::<NotAnObject>() && is_in_folder => {
                say(
                    "warning",
                    &format!("{source}: skipped, as it is not a Kubernetes manifest"),
                );
                picked.truncate(before);
            }
            outcome => outcome.context(source)?,
        }
    }
    Ok(picked)
}

/// Whether a file is a chart's description or values, or a template that only Helm can read. With `tpl`, a chart can
/// have those in any folder.
fn is_helms(path: &Path, text: &str) -> bool {
    const CHART: &str = "Chart.yaml";
    let is_chart = |folder: &Path| folder.join(CHART).exists();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_values = || name.starts_with("values") && path.parent().is_some_and(is_chart);
    let is_in_chart = || std::path::absolute(path).is_ok_and(|path| path.ancestors().any(is_chart));
    name == CHART || is_values() || (text.contains("{{") && is_in_chart())
}

/// In a folder, only YAML and JSON files count. Hidden entries are skipped, and so are links to folders, which can loop.
fn files_in(path: &Path, is_named: bool) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        let is_manifest = path.extension().is_some_and(|ending| {
            ["yaml", "yml", "json"]
                .iter()
                .any(|known| ending.eq_ignore_ascii_case(known))
        });
        return Ok((is_named || is_manifest)
            .then(|| path.to_owned())
            .into_iter()
            .collect());
    }
    if !is_named && path.is_symlink() {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| path.display().to_string())?;
    let mut visible: Vec<PathBuf> = entries
        .iter()
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
        .map(fs::DirEntry::path)
        .collect();
    visible.sort();
    Ok(visible
        .iter()
        .map(|entry| files_in(entry, false))
        .collect::<anyhow::Result<Vec<_>>>()?
        .concat())
}

fn bytes_of(path: &Path, room: &mut usize) -> anyhow::Result<Vec<u8>> {
    let reader: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    reader.take(*room as u64 + 1).read_to_end(&mut bytes)?;
    *room = room
        .checked_sub(bytes.len())
        .context("the input is over the limit of 64 MiB")?;
    Ok(bytes)
}

/// Reads UTF-8 or, after a byte-order mark, UTF-16, which is what PowerShell writes.
fn decode(bytes: &[u8]) -> anyhow::Result<Cow<'_, str>> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    // UTF-32, and UTF-16 without its mark, have a zero in each ASCII character.
    let is_other = text.contains('\0') || (is_malformed && encoding != UTF_8);
    ensure!(!is_other, "neither UTF-8 nor UTF-16 with a byte-order mark");
    if is_malformed {
        let line = 1 + text
            .chars()
            .take_while(|it| *it != char::REPLACEMENT_CHARACTER)
            .filter(|it| *it == '\n')
            .count();
        bail!("line {line}: not UTF-8; save the file as UTF-8 or UTF-16");
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const YAML: &str = "apiVersion: v1\nkind: Thing\ndata: {text: é𝄞, mode: 0644}\n";

    fn objects(bytes: impl Into<Vec<u8>>) -> anyhow::Result<Vec<Value>> {
        let mut objects = Vec::new();
        for_each_object(&decode(&bytes.into())?, &mut |found| {
            objects.push(serde_json::from_str(&found.json().unwrap())?);
            Ok(())
        })?;
        Ok(objects)
    }

    #[test]
    fn every_form_gives_the_same_objects() {
        let thing =
            json!({"apiVersion": "v1", "kind": "Thing", "data": {"text": "é𝄞", "mode": 0o644}});
        let two = format!("# Source: a.yaml\n---\n{YAML}---\n---\n# nothing\n---\n{YAML}...\n");
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
            text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
        };
        let anchored = "kind: List\nitems:\n- &a {apiVersion: v1, kind: Thing, data: {text: é𝄞, mode: 420}}\n- <<: *a\n";
        for (form, bytes) in [
            ("documents", two.clone().into_bytes()),
            ("CRLF", two.replace('\n', "\r\n").into_bytes()),
            (
                "byte-order marks",
                format!("\u{feff}{YAML}\u{feff}---\n{YAML}").into_bytes(),
            ),
            ("UTF-16", utf16(&format!("\u{feff}{two}"), u16::to_le_bytes)),
            (
                "UTF-16, big-endian",
                utf16(&format!("\u{feff}{two}"), u16::to_be_bytes),
            ),
            ("anchors", anchored.into()),
            (
                "a JSON List",
                format!("\t{:#}", json!({"kind": "List", "items": [thing, thing]})).into_bytes(),
            ),
            (
                "JSON in a row",
                format!("{thing}{thing}")
                    .replace('𝄞', r"\ud834\udd1e")
                    .into_bytes(),
            ),
            (
                "JSON documents",
                format!("{thing}\n---\n{thing}").into_bytes(),
            ),
        ] {
            assert_eq!(
                objects(bytes).unwrap(),
                [thing.clone(), thing.clone()],
                "{form}"
            );
        }
    }

    #[test]
    fn an_error_says_where_or_why() {
        for (bytes, place) in [
            (&b"a: 1\nb: [\n"[..], "line "),
            (b"a: 1\nb: caf\xe9\n", "line 2"),
            (b"a: 1\nb:\xc2\xa02\nc: 3\n", "line 2 has a no-break space"),
            (b"a\0:\0 \x001\0", "byte-order mark"),
            (b"\xff\xfea\0:", "byte-order mark"),
            (
                b"{\"apiVersion\": \"v1\", \"kind\": \"A\"}\n---\nreplicas: 1\n",
                "document 2",
            ),
        ] {
            let error = format!("{:#}", objects(bytes).unwrap_err());
            assert!(error.contains(place), "{error}");
        }
    }
}
