//! Checks the layout that docs/architecture.md describes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use xshell::Shell;

use crate::imports::{self, File, Module};

/// Each folder of `stallscope-user`, and those that it may import from.
const FOLDERS: [(&str, &[&str]); 8] = [
    ("model", &[]),
    ("source", &["model"]),
    ("recording", &["model"]),
    ("store", &["model"]),
    ("diagnose", &["model", "store"]),
    ("query", &["model", "store", "diagnose"]),
    ("render", &["model", "query"]),
    ("commands", &["model", "source", "recording", "store", "diagnose", "query", "render"]),
];

type Crate = BTreeMap<Module, File>;

pub fn check(sh: &Shell) -> Result<()> {
    let mut faults = Vec::new();
    for name in ["stallscope-common", "stallscope-ebpf", "stallscope-user"] {
        let files =
            imports::parse(&imports::read_sources(&sh.current_dir().join(name).join("src"))?)?;
        let mut found = circles(&files);
        if name == "stallscope-user" {
            found.extend(files.iter().flat_map(|(module, file)| out_of_place(module, file)));
        }
        faults.extend(found.into_iter().map(|fault| format!("{name}: {fault}")));
    }
    ensure!(faults.is_empty(), "{}\ndocs/architecture.md explains the layout", faults.join("\n"));
    Ok(())
}

fn out_of_place(module: &Module, file: &File) -> Vec<String> {
    let (name, Some(folder)) = (module.join("/"), module.first()) else { return Vec::new() };
    let Some((_, allowed)) = FOLDERS.iter().find(|(known, _)| known == folder) else {
        return vec![format!("{name} is in none of the folders")];
    };
    let is_allowed = |used: &String| used == folder || allowed.contains(&used.as_str());
    let backward = file.imports.iter().filter(|used| !used.first().is_some_and(is_allowed));
    let mut faults = Vec::from_iter(backward.map(|used| {
        format!("{name} imports crate::{}, but may import only from {allowed:?}", used.join("::"))
    }));
    for pair in file.tokens.windows(2) {
        let (before, token) = (pair[0].as_str(), pair[1].as_str());
        if folder == "render" && ["store", "store_mut"].contains(&before) && token == "()" {
            faults.push(format!("{name} reaches into the store: ask a query for the figure"));
        }
        // What `expect` says is for programmers.
        let is_phrase = token.starts_with('"') && token.contains(' ') && before != "expect";
        if folder == "diagnose" && is_phrase {
            faults.push(format!(
                "{name} has the words {token}: return a type, and word it in render"
            ));
        }
    }
    faults
}

fn circles(files: &Crate) -> Vec<String> {
    let (mut visited, mut found) = (BTreeSet::new(), Vec::new());
    for module in files.keys() {
        visit(files, module, &mut Vec::new(), &mut visited, &mut found);
    }
    found
}

fn visit<'a>(
    files: &'a Crate,
    module: &'a Module,
    path: &mut Vec<&'a Module>,
    visited: &mut BTreeSet<&'a Module>,
    found: &mut Vec<String>,
) {
    if let Some(start) = path.iter().position(|earlier| *earlier == module) {
        let names = path[start..].iter().chain([&module]).map(|module| module.join("/"));
        found.push(format!("files import in a circle: {}", Vec::from_iter(names).join(" -> ")));
    } else if visited.insert(module) {
        path.push(module);
        for next in files.get(module).into_iter().flat_map(|file| &file.imports) {
            visit(files, next, path, visited, found);
        }
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Those of a crate with these files, beside an empty one in each folder.
    fn faults(sources: &[(&str, &str)]) -> Vec<String> {
        let empty = FOLDERS.iter().map(|(folder, _)| (format!("{folder}/mod.rs"), String::new()));
        let given = sources.iter().map(|(name, text)| (name.to_string(), text.to_string()));
        let files = imports::parse(&Vec::from_iter(empty.chain(given))).unwrap();
        let misplaced = files.iter().flat_map(|(module, file)| out_of_place(module, file));
        misplaced.chain(circles(&files)).collect()
    }

    #[test]
    fn a_backward_import_is_found_however_it_is_written() {
        for text in [
            "use crate::render::Table;",
            "use crate::{model::Op, render::{self, Table}};",
            "use super::super::render::*;",
            r#"fn f() { println!("{}", crate::render::title()) }"#,
        ] {
            let found = faults(&[("query/a.rs", text)]);
            assert!(found.len() == 1 && found[0].contains("imports crate::render"), "{found:?}");
        }
    }

    #[test]
    fn forward_imports_comments_and_tests_pass() {
        let text = "/// Unlike crate::render::Table.\nuse crate::store::Store;
            #[cfg(test)] mod tests { use crate::render::Table; }";
        assert_eq!(faults(&[("query/a.rs", text)]), [""; 0]);
    }

    #[test]
    fn a_circle_is_named_even_through_a_parent_module() {
        let found = faults(&[
            ("query/mod.rs", "mod a; mod b; pub use a::A;"),
            ("query/a.rs", "use super::b;"),
            ("query/b.rs", "use super::A;"),
        ]);
        assert_eq!(found, ["files import in a circle: query -> query/a -> query/b -> query"]);
    }

    #[test]
    fn render_keeps_out_of_the_store_and_diagnose_has_no_words() {
        let found = faults(&[
            ("diagnose/a.rs", r#"fn f() { g("too slow"); x.expect("it is there"); }"#),
            ("render/a.rs", "fn f(trace: &Trace) { trace.store().totals(); }"),
        ]);
        assert!(
            matches!(&found[..], [words, store] if words.contains("too slow") && store.contains("store"))
        );
    }
}
