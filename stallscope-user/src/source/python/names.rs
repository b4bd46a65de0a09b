//! Shortens the names in a frame, and tells libraries from the user's own code.

use crate::model::{Frame, FrameKind};

const LONGEST_NAME_BYTES: usize = 120;

pub fn frame(found: &py_spy::Frame) -> Frame {
    named(&found.name, &found.filename, found.line.max(0) as u32)
}

fn named(function: &str, path: &str, line: u32) -> Frame {
    let in_library = in_library(path);
    let kind = match in_library {
        _ if function.rsplit('.').next() == Some("synchronize") => FrameKind::Synchronize,
        Some("threading.py") => FrameKind::Threading,
        Some(_) => FrameKind::Library,
        None => FrameKind::Own,
    };
    // Every package has a file of this name, so it keeps its folder.
    let folders = usize::from(path.ends_with("/__init__.py"));
    let own = path.rmatch_indices('/').nth(folders).map_or(path, |(at, _)| &path[at + 1..]);
    let [function, file] = [function, in_library.unwrap_or(own)].map(bounded);
    Frame { caller: None, function, file, line, kind }
}

/// The path from where it is imported.
fn in_library(path: &str) -> Option<&str> {
    let after = |folder| Some(path.rsplit_once(folder)?.1);
    let standard = || Some(after("/lib/python3").or(after("/lib64/python3"))?.split_once('/')?.1);
    let frozen = path.starts_with("<frozen ").then_some(path);
    after("/site-packages/").or(after("/dist-packages/")).or_else(standard).or(frozen)
}

/// The end of a name says most.
fn bounded(name: &str) -> String {
    match name.ceil_char_boundary(name.len().saturating_sub(LONGEST_NAME_BYTES)) {
        0 => name.to_owned(),
        start => format!("…{}", &name[start..]),
    }
}

#[cfg(test)]
mod tests {
    use super::{FrameKind::*, *};

    #[test]
    fn a_file_loses_its_folder_and_keeps_its_package() {
        for (path, file, kind) in [
            ("/home/ada/data.py", "data.py", Own),
            ("/home/ada/sets/__init__.py", "sets/__init__.py", Own),
            ("<string>", "<string>", Own),
            ("/opt/env/lib/python3.12/site-packages/PIL/Image.py", "PIL/Image.py", Library),
            ("/usr/lib/python3/dist-packages/yaml/parser.py", "yaml/parser.py", Library),
            ("/usr/lib/python3.9/json/decoder.py", "json/decoder.py", Library),
            ("/usr/lib64/python3.9/threading.py", "threading.py", Threading),
        ] {
            let frame = named("f", path, 1);
            assert_eq!((frame.file.as_str(), frame.kind), (file, kind));
        }
        assert_eq!(named("Stream.synchronize", "gpu.py", 1).kind, Synchronize);
    }

    #[test]
    fn a_long_name_is_cut_between_characters() {
        let frame = named(&("é".repeat(2000) + "x"), "a.py", 1);
        assert_eq!(frame.function, format!("…{}x", "é".repeat(59)));
    }
}
