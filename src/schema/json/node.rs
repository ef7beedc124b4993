//! Presents a tape to the `jsonschema` crate, and charges its looks to the budget.

use std::borrow::Cow;

use jsonschema::JsonType;
use jsonschema::json::{self, NodeIdentity, Object as _, cmp};
use serde_json::Value;

use super::budget;
use super::number::Number;
use super::read::VALUES_MAX;
use super::tape::{Children, Document, Kind, Node, Span, Token};

pub struct Taped;

pub struct Container<'a>(Node<'a>);

pub struct Members<'a>(Children<'a>);

impl json::Json for Taped {
    type Node<'a> = Node<'a>;
    type PreparedKey = Box<str>;
    type StringBuffer = ();

    // A look-up is itself a pass over the members, so one pass for all names is never worse.
    const KEYS_PER_LOOKUP: usize = VALUES_MAX;
    const MEMBERS_PER_PROPERTY: usize = VALUES_MAX;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> Box<str> {
        key.into()
    }

    fn with_string_node<T>(_: &mut (), string: &str, visit: impl FnOnce(Node) -> T) -> T {
        let (key, value) = (Span::default(), Span::between(0, string.len()));
        let token = Token { kind: Kind::String, key, is_key_escaped: false, value, is_value_escaped: false, next: 1 };
        visit(Document { texts: [string, ""], tokens: &[token] }.root())
    }
}

impl<'a> json::Node<'a, Taped> for Node<'a> {
    type Object = Container<'a>;
    type Array = Container<'a>;
    type Number = Number<'a>;

    #[inline]
    fn as_object(&self) -> Option<Container<'a>> {
        (self.kind() == Kind::Object).then_some(Container(*self))
    }

    #[inline]
    fn as_array(&self) -> Option<Container<'a>> {
        (self.kind() == Kind::Array).then_some(Container(*self))
    }

    #[inline]
    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.is_string().then(|| self.text().into())
    }

    #[inline]
    fn as_number(&self) -> Option<Number<'a>> {
        matches!(self.kind(), Kind::Integer | Kind::Float).then_some(Number(*self))
    }

    #[inline]
    fn as_boolean(&self) -> Option<bool> {
        matches!(self.kind(), Kind::False | Kind::True).then_some(self.kind() == Kind::True)
    }

    #[inline]
    fn is_null(&self) -> bool {
        self.kind() == Kind::Null
    }

    #[inline]
    fn is_string(&self) -> bool {
        self.kind() == Kind::String
    }

    #[inline]
    fn json_type(&self) -> JsonType {
        match self.kind() {
            Kind::Null | Kind::Broken => JsonType::Null,
            Kind::False | Kind::True => JsonType::Boolean,
            Kind::Integer | Kind::Float => JsonType::Number,
            Kind::String => JsonType::String,
            Kind::Array => JsonType::Array,
            Kind::Object => JsonType::Object,
        }
    }

    #[inline]
    fn string_length_within(&self, min: u64, max: u64) -> Option<bool> {
        // A character has one to four bytes, which mostly settles it without counting.
        let bytes = self.is_string().then_some(self.size() as u64)?;
        Some((bytes <= max && bytes.div_ceil(4) >= min) || (min..=max).contains(&self.string_length()?))
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match expected {
            Value::Null => self.is_null(),
            Value::Bool(expected) => self.as_boolean() == Some(*expected),
            Value::Number(expected) => self.as_number().is_some_and(|number| cmp::equal_numbers(&number, expected)),
            Value::String(expected) => self.is_string() && self.text() == expected,
            Value::Array(items) => {
                (self.kind(), self.size()) == (Kind::Array, items.len())
                    && charged_children(*self).zip(items).all(|(item, expected)| item.equals_value(expected))
            }
            Value::Object(members) => {
                let is_equal = |member: Node| members.get(member.key()).is_some_and(|value| member.equals_value(value));
                (self.kind(), self.size()) == (Kind::Object, members.len()) && charged_children(*self).all(is_equal)
            }
        }
    }

    /// With `equals_value` and `is_unique` written out, this is asked only for an error to quote.
    /// Errors must hold no payload values, and a copy for each would take unbounded memory.
    fn to_value(&self) -> Cow<'a, Value> {
        budget::count_error();
        Cow::Owned(Value::Null)
    }

    /// Asked at each reference that can repeat, so this charges for work that looks at no children.
    #[inline]
    fn identity(&self) -> Option<NodeIdentity> {
        budget::spend(0);
        Some(NodeIdentity::new(std::ptr::from_ref(self.token).addr()))
    }
}

impl<'a> json::Object<'a, Taped> for Container<'a> {
    type Node = Node<'a>;
    type MemberName = &'a str;
    type MembersIter = Members<'a>;

    #[inline]
    fn len(&self) -> usize {
        self.0.size()
    }

    #[inline]
    fn get(&self, key: &Box<str>) -> Option<Node<'a>> {
        charged_children(self.0).find(|member| member.token.key.len as usize == key.len() && member.key() == &**key)
    }

    #[inline]
    fn members(&self) -> Members<'a> {
        Members(charged_children(self.0))
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (&'a str, Node<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(|member| (member.key(), member))
    }
}

impl<'a> json::Array<'a, Taped> for Container<'a> {
    type Node = Node<'a>;
    type ElementsIter = Children<'a>;

    #[inline]
    fn len(&self) -> usize {
        self.0.size()
    }

    #[inline]
    fn elements(&self) -> Children<'a> {
        charged_children(self.0)
    }

    fn is_unique(&self) -> bool {
        if self.0.size() < 2 {
            return true;
        }
        let mut forms = Vec::new();
        let form_of = |item| {
            let start = forms.len();
            write_comparable(item, &mut forms);
            start..forms.len()
        };
        let mut items: Vec<_> = self.elements().map(form_of).collect();
        items.sort_unstable_by_key(|item| &forms[item.clone()]);
        items.array_windows().all(|[first, second]| forms[first.clone()] != forms[second.clone()])
    }
}

#[inline]
fn charged_children(container: Node) -> Children {
    budget::spend(container.size());
    container.children()
}

/// Writes bytes that are the same for two values exactly if JSON Schema calls them equal.
fn write_comparable(node: Node, form: &mut Vec<u8>) {
    let mut write = |kind: Kind, bytes: &[u8]| {
        form.push(kind as u8);
        form.extend(bytes);
    };
    let size = node.token.value.len.to_le_bytes();
    match node.kind() {
        Kind::Integer | Kind::Float => match Number(node).exact() {
            Ok(whole) => write(Kind::Integer, &whole.to_le_bytes()),
            Err(rounded) => write(Kind::Float, &rounded.to_le_bytes()),
        },
        Kind::Array => {
            write(Kind::Array, &size);
            charged_children(node).for_each(|item| write_comparable(item, form));
        }
        Kind::Object => {
            write(Kind::Object, &size);
            let mut members: Vec<_> = Container(node).members().collect();
            members.sort_unstable_by_key(|&(key, _)| key);
            for (key, member) in members {
                form.extend(member.token.key.len.to_le_bytes());
                form.extend(key.as_bytes());
                write_comparable(member, form);
            }
        }
        kind => {
            write(kind, &size);
            form.extend(node.text().as_bytes());
        }
    }
}
