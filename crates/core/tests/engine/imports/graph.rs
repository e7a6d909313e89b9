//! Works out which file of a crate imports from which, from the paths in its source. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path from the crate's root, such as `["cache", "store"]`.
type ItemPath = Vec<String>;

#[derive(Default)]
struct Module {
    /// Relative to `src`. An inline module has its parent's.
    file: String,
    /// Every path in its code, as written.
    paths: Vec<ItemPath>,
    /// What each name that it imports stands for, as written.
    imports: BTreeMap<String, ItemPath>,
}

#[derive(Default)]
struct Crate(BTreeMap<ItemPath, Module>);

/// For each file, the files that define what it names. A re-export is followed to the definition.
pub type Graph = BTreeMap<String, BTreeSet<String>>;

pub fn of_crate(src: &Path) -> Graph {
    let mut modules = Crate::default();
    modules.read_file(src, &[], &["lib.rs".to_owned(), "main.rs".to_owned()]);
    let mut graph = Graph::new();
    for (name, module) in &modules.0 {
        let files = module
            .paths
            .iter()
            .filter_map(|path| modules.file_of(name, path, 0));
        graph
            .entry(module.file.clone())
            .or_default()
            .extend(files.filter(|file| *file != module.file));
    }
    graph
}

impl Crate {
    fn read_file(&mut self, src: &Path, name: &[String], candidates: &[String]) {
        let file = candidates.iter().find(|file| src.join(file).exists());
        let file = file.unwrap_or_else(|| panic!("{} has none of {candidates:?}", src.display()));
        self.read(
            src,
            name,
            file,
            std::fs::read_to_string(src.join(file))
                .unwrap()
                .parse()
                .unwrap(),
        );
    }

    fn read(&mut self, src: &Path, name: &[String], file: &str, code: TokenStream) {
        self.0.entry(name.to_vec()).or_default().file = file.to_owned();
        let tokens = Vec::from_iter(code);
        let mut rest = &tokens[..];
        loop {
            rest = match rest {
                [] => return,
                [hash, TokenTree::Group(attribute), item @ ..]
                    if is(hash, "#") && marks_test(attribute.stream()) =>
                {
                    let end = item
                        .iter()
                        .position(|token| is(token, ";") || is_block(token));
                    &item[end.map_or(0, |end| end + 1)..]
                }
                [keyword, child, body, after @ ..] if is(keyword, "mod") => {
                    let child = [name, &[child.to_string()]].concat();
                    match body {
                        TokenTree::Group(inline) => self.read(src, &child, file, inline.stream()),
                        _ => self.read_file(
                            src,
                            &child,
                            &[".rs", "/mod.rs"].map(|end| child.join("/") + end),
                        ),
                    }
                    after
                }
                [keyword, tree @ ..] if is(keyword, "use") => {
                    self.0.get_mut(name).unwrap().take_path(&[], tree, true)
                }
                [TokenTree::Ident(_), first, second, ..] if is(first, ":") && is(second, ":") => {
                    self.0.get_mut(name).unwrap().take_path(&[], rest, false)
                }
                [TokenTree::Group(group), after @ ..] => {
                    self.read(src, name, file, group.stream());
                    after
                }
                [_, after @ ..] => after,
            };
        }
    }

    /// The file that defines what `path` names in the module `from`, or `None` if another crate does.
    fn file_of(&self, from: &[String], path: &[String], hops: usize) -> Option<String> {
        let mut at = from.to_vec();
        for (index, step) in path.iter().enumerate() {
            match step.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self
                    .0
                    .contains_key(&[&at[..], std::slice::from_ref(step)].concat()) =>
                {
                    at.push(step.clone())
                }
                // The limit ends the search at a name that imports itself, as `use anyhow::anyhow` does.
                _ => match self.0[&at].imports.get(step).filter(|_| hops < 8) {
                    Some(target) => {
                        return self.file_of(&at, &[target, &path[index + 1..]].concat(), hops + 1);
                    }
                    None if index == 0 => return None,
                    None => break,
                },
            }
        }
        Some(self.0[&at].file.clone())
    }
}

impl Module {
    /// Records the path, or tree of paths, at the start of `tokens`. Returns what follows it.
    fn take_path<'a>(
        &mut self,
        prefix: &[String],
        mut tokens: &'a [TokenTree],
        is_import: bool,
    ) -> &'a [TokenTree] {
        let mut path = prefix.to_vec();
        while let [TokenTree::Ident(step), after @ ..] = tokens {
            path.extend((*step != "self" || path.is_empty()).then(|| step.to_string()));
            tokens = after;
            match after {
                [first, second, next @ ..] if is(first, ":") && is(second, ":") => tokens = next,
                _ => break,
            }
        }
        match tokens {
            [TokenTree::Group(branches), after @ ..] if is_import => {
                for branch in Vec::from_iter(branches.stream()).split(|token| is(token, ",")) {
                    if !branch.is_empty() {
                        self.take_path(&path, branch, true);
                    }
                }
                return after;
            }
            [keyword, alias, ..] if is_import && is(keyword, "as") => {
                self.imports.insert(alias.to_string(), path.clone());
            }
            [TokenTree::Punct(glob), ..] if glob.as_char() == '*' => {}
            _ => self.imports.extend(
                path.last()
                    .filter(|_| is_import)
                    .map(|name| (name.clone(), path.clone())),
            ),
        }
        self.paths.push(path);
        tokens
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn is_block(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

fn marks_test(attribute: TokenStream) -> bool {
    let attribute = attribute.to_string().replace(' ', "");
    ["cfg(test)", "test"].contains(&attribute.as_str()) || attribute.starts_with("tokio::test")
}
