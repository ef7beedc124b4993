//! Finds a schema's imports and resolves the names in all of them.

use std::collections::{BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};

use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, DynamicMessage, FileDescriptor, ReflectMessage, Value};
use protox::file::{FileResolver, GoogleFileResolver};

use super::bundled;
use super::parse::{self, Options};
use crate::schema::{Import, SchemaError};

/// What errors call the schema's own file. No import is likely to have this path.
const OWN_NAME: &str = "<schema>";
const IMPORT_DEPTH_MAX: usize = 100;
const FILES_MAX: usize = 1000;

/// A schema's own file, in a pool with all that it imports.
pub(super) struct Linked {
    pub file: FileDescriptor,
    /// By file name. The pool's own lists are not the written ones: see [`Linker::add`].
    imports: HashMap<String, Imports>,
}

/// A file's import statements.
pub(super) struct Imports {
    pub paths: Vec<String>,
    /// Places in `paths`.
    pub public: Vec<i32>,
    pub weak: Vec<i32>,
    /// The files that importing this one makes visible, through any chain of public imports.
    exported: BTreeSet<String>,
}

impl Linked {
    pub fn new(text: &str, references: &[Import], options: Options) -> Result<Self, SchemaError> {
        without_panic(|| {
            let mut linker = Linker { references, ..Linker::default() };
            linker.add(OWN_NAME, parse::file(OWN_NAME, text, options)?)?;
            let file = linker.pool.get_file_by_name(OWN_NAME).expect("it was just added");
            Ok(Self { file, imports: linker.imports })
        })
    }

    pub fn imports(&self) -> &Imports {
        &self.imports[OWN_NAME]
    }

    /// The file whose messages records can be. For Confluent, a file with no types and a single
    /// public import stands for the imported one.
    pub fn file_of_records(&self) -> FileDescriptor {
        let stands_for = |file: &FileDescriptor| {
            let Imports { paths, public, .. } = &self.imports[file.name()];
            match (file.messages().len() + file.enums().len(), &public[..]) {
                (0, &[only]) => file.parent_pool().get_file_by_name(&paths[only as usize]),
                _ => None,
            }
        };
        std::iter::successors(Some(self.file.clone()), stands_for).last().expect("the first is given")
    }

    /// The file as a `FileDescriptorProto`, under the name that Confluent gives to every schema.
    pub fn encode(&self) -> Vec<u8> {
        let (mut file, Imports { paths, public, weak, .. }) = (self.to_dynamic(), self.imports());
        file.set_field_by_name("name", Value::String("default".into()));
        set_imports(&mut file, paths, public, weak);
        file.fields_mut().for_each(|(_, value)| super::clash::unmark(value));
        file.encode_to_vec()
    }

    /// The file as a `FileDescriptorProto` that knows the custom options in it.
    pub fn to_dynamic(&self) -> DynamicMessage {
        let built_in = FileDescriptorProto::default().descriptor();
        let with_extensions = self.file.parent_pool().get_message_by_name(built_in.full_name());
        let decode = |descriptor| DynamicMessage::decode(descriptor, &*self.file.encode_to_vec()).ok();
        with_extensions.and_then(decode).or_else(|| decode(built_in)).expect("the pool was given it in this form")
    }
}

#[derive(Default)]
struct Linker<'a> {
    references: &'a [Import],
    pool: DescriptorPool,
    imports: HashMap<String, Imports>,
    /// The files that wait for the one being added, outermost first.
    importers: Vec<String>,
}

impl Linker<'_> {
    fn add(&mut self, name: &str, mut file: DynamicMessage) -> Result<(), SchemaError> {
        let in_file = |cause: &dyn std::fmt::Display| SchemaError(format!("{name}: {cause}"));
        let FileDescriptorProto { dependency: paths, public_dependency: public, weak_dependency: weak, .. } =
            file.transcode_to().map_err(|error| in_file(&error))?;
        self.importers.push(name.into());
        paths.iter().try_for_each(|path| self.import(path))?;
        self.importers.pop();

        // prost-reflect follows only the first step of a chain of public imports, so each file is
        // given all that it can see as plain imports.
        let public_paths: Option<Vec<_>> = public.iter().map(|&place| paths.get(place as usize).cloned()).collect();
        let exported = self.visible_through(&public_paths.ok_or_else(|| in_file(&"a public import has no path"))?);
        set_imports(&mut file, &self.visible_through(&paths), &[], &[]);
        self.pool.decode_file_descriptor_proto(&*file.encode_to_vec()).map_err(|error| in_file(&error))?;
        self.imports.insert(name.into(), Imports { paths, public, weak, exported });
        Ok(())
    }

    fn import(&mut self, path: &str) -> Result<(), SchemaError> {
        if self.imports.contains_key(path) {
            return Ok(());
        }
        let cause = if let Some(start) = self.importers.iter().position(|importer| importer == path) {
            format!("imports form a cycle: {} -> {path}", self.importers[start..].join(" -> "))
        } else if self.importers.len() > IMPORT_DEPTH_MAX {
            format!("imports nest deeper than {IMPORT_DEPTH_MAX} levels")
        } else if self.imports.len() >= FILES_MAX {
            format!("the schema imports more than {FILES_MAX} files")
        } else {
            return self.add(path, self.open(path)?);
        };
        Err(SchemaError(cause))
    }

    /// A reference cannot replace a `google/protobuf/` file, because every runtime uses its own.
    fn open(&self, path: &str) -> Result<DynamicMessage, SchemaError> {
        if let Ok(file) = GoogleFileResolver::new().open_file(path) {
            return Ok(file.file_descriptor_proto().transcode_to_dynamic());
        }
        let references = self.references.iter().map(|import| (&*import.name, &*import.text));
        match references.chain(bundled::FILES.iter().copied()).find(|&(name, _)| name == path) {
            Some((_, text)) => parse::file(path, text, Options::Wire),
            None => Err(SchemaError(format!("the import {path:?} is not among the schema's references"))),
        }
    }

    fn visible_through(&self, paths: &[String]) -> BTreeSet<String> {
        let paths: BTreeSet<_> = paths.iter().collect();
        let visible: BTreeSet<_> = paths.iter().flat_map(|&path| &self.imports[path].exported).collect();
        paths.union(&visible).map(|&path| path.clone()).collect()
    }
}

fn set_imports<'a>(
    file: &mut DynamicMessage,
    paths: impl IntoIterator<Item = &'a String>,
    public: &[i32],
    weak: &[i32],
) {
    file.set_field_by_name("dependency", Value::List(paths.into_iter().cloned().map(Value::String).collect()));
    for (name, places) in [("public_dependency", public), ("weak_dependency", weak)] {
        file.set_field_by_name(name, Value::List(places.iter().copied().map(Value::I32).collect()));
    }
}

/// prost-reflect trusts a descriptor to be as protoc would write it, and panics on some that are not.
pub(super) fn without_panic<T>(work: impl FnOnce() -> Result<T, SchemaError>) -> Result<T, SchemaError> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(SchemaError("the schema breaks a rule of Protobuf descriptors".into())))
}
