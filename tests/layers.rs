//! Holds the modules to the order in `src/lib.rs`.

use std::path::Path;

/// The first module that does no I/O and reads no clock.
const FIRST_PURE: &str = "gate";

fn text_under(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| text_under(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|ending| ending != "rs") => String::new(),
        Err(_) => std::fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

#[test]
fn imports_point_down_and_the_lower_modules_are_pure() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = text_under(&src.join("lib"));
    let modules: Vec<_> = lib.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';')).collect();
    let first_pure = modules.iter().position(|&module| module == FIRST_PURE).unwrap();
    for (depth, module) in modules.iter().enumerate() {
        let mut forbidden: Vec<_> = modules[..depth].iter().map(|above| format!("crate::{above}")).collect();
        if depth >= first_pure {
            forbidden
                .extend(["std::fs", "tokio::net", "TcpStream", "tracing::", "async ", "SystemTime"].map(String::from));
        }
        forbidden.extend(
            (*module == "schema").then(|| ["crate::wire", "kafka_protocol"].map(String::from)).into_iter().flatten(),
        );
        let text = text_under(&src.join(module));
        assert_eq!(forbidden.iter().find(|word| text.contains(*word)), None, "in {module}");
    }
}
