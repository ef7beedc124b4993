//! Lists a payload's values for a person, as far as it is JSON.

use super::read;
use super::tape::{Kind, Node};
use crate::schema::{Leaf, Path, Step};

const LEAVES_MAX: usize = 100_000;

pub fn decode(payload: &[u8]) -> Vec<Leaf> {
    let mut leaves = Vec::new();
    read::with_document(payload, |document, _| list(document.root(), &mut Vec::new(), &mut leaves));
    leaves
}

fn list(node: Node, steps: &mut Vec<Step>, leaves: &mut Vec<Leaf>) {
    let text = match node.kind() {
        _ if leaves.len() == LEAVES_MAX => return,
        Kind::Broken => return,
        Kind::Array | Kind::Object if node.children().next().is_some() => {
            for (index, child) in (0..).zip(node.children()) {
                steps.push(if node.kind() == Kind::Array { Step::Index(index) } else { Step::field(child.key()) });
                list(child, steps, leaves);
                steps.pop();
            }
            return;
        }
        Kind::Array => "[]".into(),
        Kind::Object => "{}".into(),
        Kind::String => Leaf::quoted(node.text().as_bytes()),
        Kind::Null | Kind::False | Kind::True | Kind::Integer | Kind::Float => node.text().into(),
    };
    leaves.push(Leaf { path: Path::from_outermost(steps), text });
}
