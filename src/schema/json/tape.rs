//! A payload as a flat list of tokens, one for each value, in the order of the text.

/// Tokens, with the texts that they point into.
#[derive(Clone, Copy)]
pub struct Document<'a> {
    /// The payload, then the strings that had escapes, with those resolved.
    pub texts: [&'a str; 2],
    pub tokens: &'a [Token],
}

/// One value of a [`Document`].
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub document: &'a Document<'a>,
    pub token: &'a Token,
}

#[derive(Clone, Copy)]
pub struct Token {
    pub kind: Kind,
    /// Empty outside an object.
    pub key: Span,
    pub is_key_escaped: bool,
    /// A scalar's text. For a container, the index of its first child and the number of its children.
    pub value: Span,
    pub is_value_escaped: bool,
    /// The index of the first token that is not part of this value.
    pub next: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    False,
    True,
    /// A number that is written with neither a fraction nor an exponent.
    Integer,
    Float,
    String,
    Array,
    Object,
    /// Where the text stops being JSON. A document that has one is never validated.
    Broken,
}

#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

/// The items of an array, or the members of an object.
pub struct Children<'a> {
    document: &'a Document<'a>,
    /// Up to the container's end.
    tokens: &'a [Token],
    index: usize,
}

impl<'a> Document<'a> {
    /// The reader leaves a token even for an empty payload.
    #[inline]
    pub fn root(&'a self) -> Node<'a> {
        Node { document: self, token: &self.tokens[0] }
    }

    #[inline]
    pub fn source(&self) -> &'a str {
        self.texts[0]
    }

    #[inline]
    fn text(&self, span: Span, is_escaped: bool) -> &'a str {
        &self.texts[usize::from(is_escaped)][span.range()]
    }
}

impl<'a> Node<'a> {
    #[inline]
    pub fn kind(self) -> Kind {
        self.token.kind
    }

    #[inline]
    pub fn key(self) -> &'a str {
        self.document.text(self.token.key, self.token.is_key_escaped)
    }

    /// A string's content, or any other scalar as it is written.
    #[inline]
    pub fn text(self) -> &'a str {
        self.document.text(self.token.value, self.token.is_value_escaped)
    }

    /// A container's children, or a scalar's bytes.
    #[inline]
    pub fn size(self) -> usize {
        self.token.value.len as usize
    }

    /// Only for a container.
    #[inline]
    pub fn children(self) -> Children<'a> {
        let tokens = &self.document.tokens[..self.token.next as usize];
        Children { document: self.document, tokens, index: self.token.value.start as usize }
    }
}

impl Span {
    /// The reader takes no payload whose offsets would not fit.
    #[inline]
    pub fn between(start: usize, end: usize) -> Self {
        Self { start: start as u32, len: (end - start) as u32 }
    }

    #[inline]
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

impl<'a> Iterator for Children<'a> {
    type Item = Node<'a>;

    #[inline]
    fn next(&mut self) -> Option<Node<'a>> {
        let token = self.tokens.get(self.index)?;
        self.index = token.next as usize;
        Some(Node { document: self.document, token })
    }
}
