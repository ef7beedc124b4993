mod differential;
mod payloads;
mod schemas;
mod texts;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;

use super::Program;
use crate::schema::{Import, Payload, Policy, Root};

const LENIENT: Policy = Policy { allows_unknown_fields: true, has_strict_values: false };
const STRICT: Policy = Policy { allows_unknown_fields: false, has_strict_values: true };

fn proto2(body: &str) -> String {
    format!("syntax = \"proto2\";\n{body}")
}

fn proto3(body: &str) -> String {
    format!("syntax = \"proto3\";\n{body}")
}

fn import(name: &str, text: &str) -> Import {
    Import { name: name.into(), text: text.into() }
}

fn compile(text: &str) -> Program {
    Program::compile(text, &[]).unwrap()
}

fn base64_of(file: &FileDescriptorProto) -> String {
    BASE64_STANDARD.encode(file.encode_to_vec())
}

fn bytes(spaced_hex: &str) -> Vec<u8> {
    hex::decode(spaced_hex.replace(' ', "")).unwrap()
}

/// `ok`, or the path and the fault. The verdict must be the same whatever follows the payload in memory.
fn verdict_under(program: &Program, root: Root, payload: &[u8], policy: Policy) -> String {
    let fault = program.explain(root, payload, policy);
    for filler in [0x00, 0x01, 0x08, 0x0c, 0xff] {
        let padded = [payload, &[filler; 100]].concat();
        let flaw = program.check(root, Payload::at_start_of(&padded, payload.len()), policy).err();
        assert_eq!(flaw, fault.as_ref().map(|fault| fault.flaw), "{payload:02x?}");
    }
    fault.map_or("ok".into(), |fault| format!("{}: {fault}", fault.path.with_keys()))
}

fn verdict(program: &Program, spaced_hex: &str) -> String {
    verdict_under(program, Root::default(), &bytes(spaced_hex), Policy::default())
}
