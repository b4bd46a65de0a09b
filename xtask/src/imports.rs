//! Finds which modules of a crate each of its files uses. Test code is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Result, anyhow};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use walkdir::WalkDir;

/// A module's path below the crate, such as `["query", "verdict"]`.
pub type Module = Vec<String>;

pub struct File {
    pub imports: BTreeSet<Module>,
    /// Its tokens in order, without attributes and comments. Of brackets, only empty pairs are kept.
    pub tokens: Vec<String>,
}

/// Each `.rs` file under `folder`, with its text.
pub fn read_sources(folder: &Path) -> Result<Vec<(String, String)>> {
    let mut sources = Vec::new();
    for entry in WalkDir::new(folder) {
        let path = entry?.into_path();
        if path.extension().is_some_and(|kind| kind == "rs") {
            let name = path.strip_prefix(folder)?.display().to_string();
            sources.push((name, std::fs::read_to_string(&path)?));
        }
    }
    Ok(sources)
}

pub fn parse(sources: &[(String, String)]) -> Result<BTreeMap<Module, File>> {
    let is_test = |name: &str| name.ends_with("tests.rs") || name == "testing.rs";
    let sources = sources.iter().filter(|(name, _)| !is_test(name) && name != "main.rs");
    let sources = BTreeMap::from_iter(sources.map(|(name, text)| (module_of(name), text)));
    let modules = BTreeSet::from_iter(sources.keys().cloned().chain([Module::new()]));
    let mut files = BTreeMap::new();
    for (module, text) in sources {
        let stream = text.parse().map_err(|error| anyhow!("{}: {error}", module.join("/")))?;
        let mut scanner = Scanner::new(&module, &modules);
        scanner.scan(stream);
        scanner.file.imports.remove(&module);
        files.insert(module, scanner.file);
    }
    Ok(files)
}

fn module_of(name: &str) -> Module {
    let parts = name.trim_end_matches(".rs").split('/');
    parts.filter(|part| !["mod", "lib"].contains(part)).map(String::from).collect()
}

/// Works on tokens, not on a syntax tree, so that it also sees the paths inside macro calls.
struct Scanner<'a> {
    modules: &'a BTreeSet<Module>,
    /// The names with which a path into this crate can start.
    roots: BTreeMap<String, Module>,
    file: File,
}

impl<'a> Scanner<'a> {
    fn new(own: &Module, modules: &'a BTreeSet<Module>) -> Self {
        let children =
            modules.iter().filter(|other| other.len() == own.len() + 1 && other.starts_with(own));
        let mut roots =
            BTreeMap::from_iter(children.map(|child| (child[own.len()].clone(), child.clone())));
        roots.insert("crate".into(), Vec::new());
        roots.insert("self".into(), own.clone());
        roots.insert("super".into(), own[..own.len().saturating_sub(1)].to_vec());
        Self { modules, roots, file: File { imports: BTreeSet::new(), tokens: Vec::new() } }
    }

    fn scan(&mut self, stream: TokenStream) {
        let tokens = without_attributes_and_tests(stream);
        for (index, token) in tokens.iter().enumerate() {
            if let TokenTree::Group(group) = token {
                match &tokens[..index] {
                    // The braces of a `use` were followed from the start of its path.
                    before if ends_in_separator(before) => {}
                    _ if group.stream().is_empty() => self.file.tokens.push(group.to_string()),
                    [.., TokenTree::Ident(keyword), _] if keyword == "mod" => {
                        let outer = self.roots.clone();
                        self.roots.insert("super".into(), outer["self"].clone());
                        self.scan(group.stream());
                        self.roots = outer;
                    }
                    _ => self.scan(group.stream()),
                }
                continue;
            }
            let (text, rest) = (token.to_string(), &tokens[index + 1..]);
            if let Some(root) = self.roots.get(&text).cloned()
                && starts_with_separator(rest)
                && !ends_in_separator(&tokens[..index])
            {
                self.follow(root, &rest[2..]);
            }
            self.file.tokens.push(text);
        }
    }

    /// `path` is what comes after `module::`.
    fn follow(&mut self, module: Module, path: &[TokenTree]) {
        match path {
            [TokenTree::Group(list), ..] => {
                let items = Vec::from_iter(list.stream());
                for item in items.split(|token| is(token, ',')).filter(|item| !item.is_empty()) {
                    self.follow(module.clone(), item);
                }
            }
            [name, rest @ ..] => {
                let inner = match name.to_string().as_str() {
                    "self" => module.clone(),
                    "super" => module[..module.len().saturating_sub(1)].to_vec(),
                    name => [&module[..], &[name.to_owned()]].concat(),
                };
                if !self.modules.contains(&inner) {
                    self.file.imports.insert(module);
                } else if starts_with_separator(rest) {
                    self.follow(inner, &rest[2..]);
                } else {
                    self.roots.extend(inner.last().map(|name| (name.clone(), inner.clone())));
                    self.file.imports.insert(inner);
                }
            }
            [] => {}
        }
    }
}

fn is(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(mark) if mark.as_char() == character)
}

fn starts_with_separator(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [one, other, ..] if is(one, ':') && is(other, ':'))
}

fn ends_in_separator(tokens: &[TokenTree]) -> bool {
    starts_with_separator(&tokens[tokens.len().saturating_sub(2)..])
}

/// Doc comments are attributes too.
fn without_attributes_and_tests(stream: TokenStream) -> Vec<TokenTree> {
    let (mut tokens, mut kept) = (stream.into_iter(), Vec::new());
    while let Some(token) = tokens.next() {
        if !is(&token, '#') {
            kept.push(token);
        } else if tokens
            .find(|next| !is(next, '!'))
            .is_some_and(|attribute| attribute.to_string().replace(' ', "") == "[cfg(test)]")
        {
            tokens.find(|next| match next {
                TokenTree::Group(body) => body.delimiter() == Delimiter::Brace,
                _ => is(next, ';'),
            });
        }
    }
    kept
}
