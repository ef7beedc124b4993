//! The ways in which a record says which of a file's messages it is.

use prost_reflect::{FileDescriptor, MessageDescriptor};

use super::Program;
use crate::schema::Root;

/// The file's own messages at every depth, the entry types of its maps among them.
#[derive(Debug)]
pub(super) struct Roots {
    top_level: Box<[Root]>,
    /// For each, those that it declares.
    nested: Vec<Box<[Root]>>,
    by_full_name: Box<[Root]>,
    /// The length of the package's name and the dot after it.
    package_bytes: usize,
}

impl Roots {
    /// `place` counts up from 0, so the file's first message is the default root.
    pub fn new(file: &FileDescriptor, mut place: impl FnMut(&MessageDescriptor) -> u32) -> Self {
        let mut messages: Vec<_> = file.messages().collect();
        let top_level = messages.iter().map(|message| Root(place(message))).collect();
        let mut nested = Vec::new();
        while let Some(parent) = messages.get(nested.len()).cloned() {
            nested.push(parent.child_messages().map(|child| Root(place(&child))).collect());
            messages.extend(parent.child_messages());
        }
        let mut by_full_name: Box<[_]> = (0..messages.len() as u32).map(Root).collect();
        by_full_name.sort_by_key(|root| messages[root.0 as usize].full_name());
        let package_bytes = file.package_name().len() + usize::from(!file.package_name().is_empty());
        Self { top_level, nested, by_full_name, package_bytes }
    }
}

impl Program {
    /// A message's full name.
    pub fn name_of(&self, root: Root) -> Option<&str> {
        self.messages.get(root.0 as usize).map(|message| &*message.full_name)
    }

    /// The message at this place among the file's own, or among those that `parent` declares.
    ///
    /// Most of Confluent's serializers count the entry types of maps. No record is an entry, so an
    /// index that leads to one comes from a serializer that does not.
    pub fn nested(&self, parent: Option<Root>, index: u32) -> Option<Root> {
        let root = *self.declared_in(parent).get(index as usize)?;
        self.unless_entry(root).or_else(|| self.nested_without_entries(parent, index))
    }

    /// The same as Java's serializer counts when it normalizes schemas.
    pub fn nested_without_entries(&self, parent: Option<Root>, index: u32) -> Option<Root> {
        self.declared_in(parent).iter().filter_map(|&root| self.unless_entry(root)).nth(index as usize)
    }

    /// One of the file's own messages, by its full name or by that name without the package.
    pub fn named(&self, name: &str) -> Option<Root> {
        let Roots { by_full_name, package_bytes, .. } = &self.roots;
        let find = |skipped: usize| {
            by_full_name.binary_search_by_key(&name, |root| &self.messages[root.0 as usize].full_name[skipped..]).ok()
        };
        self.unless_entry(by_full_name[find(0).or_else(|| find(*package_bytes))?])
    }

    /// One of the file's own messages, by its place among their sorted full names, as Glue counts.
    /// The entry types of maps take places too.
    pub fn sorted(&self, index: u32) -> Option<Root> {
        self.unless_entry(*self.roots.by_full_name.get(index as usize)?)
    }

    fn declared_in(&self, parent: Option<Root>) -> &[Root] {
        match parent {
            None => &self.roots.top_level,
            Some(parent) => self.roots.nested.get(parent.0 as usize).map_or(&[], |nested| nested),
        }
    }

    fn unless_entry(&self, root: Root) -> Option<Root> {
        (!self.messages[root.0 as usize].is_map_entry).then_some(root)
    }
}
