//! Which topics are guarded, and how. The config alone decides this, never the registry.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use strum::{EnumString, IntoStaticStr, VariantNames};
use wildmatch::{WildMatch, WildMatchPattern};

pub use super::part_rule::{Check, Dialect, Nulls, PartRule, SchemaFile, Strategy, Versions, qualified, split_subject};

/// The start of the names of the proxy's own topics.
pub const OWN_TOPIC_PREFIX: &str = "_schemagate.";

/// Topics that frameworks fill with records of their own, which a wildcard is not meant to cover.
pub const DEFAULT_EXEMPT: &[&str] = &[
    "_*",
    // Kafka Streams
    "*-changelog",
    "*-repartition",
    "*-subscription-registration*-topic",
    "*-subscription-response*-topic",
    "*-SUBSCRIPTION-REGISTRATION-*-topic",
    "*-SUBSCRIPTION-RESPONSE-*-topic",
    // Kafka Connect
    "*connect-configs",
    "*connect-offsets",
    "*connect-status",
    "connect-cluster-configs",
    "connect-cluster-offsets",
    "connect-cluster-status",
    "*connect_configs",
    "*connect_offsets",
    "*connect_statuses",
    // Debezium
    "dbhistory.*",
    "schema-changes.*",
    "schemahistory.*",
    "*schema-history*",
    // MirrorMaker
    "mm2-*.internal",
    "*.checkpoints.internal",
    "heartbeats",
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames, IntoStaticStr)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Action {
    #[default]
    Reject,
    Quarantine,
    Report,
    /// Helm and other tools that write YAML 1.1 turn `off` into `false`.
    #[strum(to_string = "off", serialize = "false")]
    Off,
}

/// What becomes of a record that the registry gave no verdict on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum OnOutage {
    #[default]
    Retry,
    Pass,
}

/// Whether one refused partition takes the rest of an idempotent producer's request with it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum RefusalScope {
    /// The whole request for what looks like KafkaJS, which otherwise rewinds the sequences of
    /// partitions that were written and loses their next batch.
    #[default]
    Auto,
    Partition,
    Request,
}

#[derive(Debug, Clone)]
pub struct Rule {
    pub pattern: Pattern,
    /// Where these are not empty, other senders fall to the next rule.
    pub clients: Vec<NamePattern>,
    pub principals: Vec<NamePattern>,
    pub action: Action,
    /// In place of each topic's own.
    pub quarantine_topic: Option<Arc<str>>,
    pub on_outage: OnOutage,
    pub key: Option<PartRule>,
    pub value: Option<PartRule>,
}

/// A client id or a principal, in which `*` stands for any run of characters.
pub type NamePattern = WildMatchPattern<'*', '\0'>;

#[derive(Debug, Clone, Copy, Default)]
pub struct Sender<'a> {
    pub client_id: &'a str,
    pub principal: Option<&'a str>,
}

impl Rule {
    /// A rule with the default settings: values are checked, keys are not.
    pub fn new(pattern: Pattern, action: Action) -> Self {
        Self {
            pattern,
            clients: vec![],
            principals: vec![],
            action,
            quarantine_topic: None,
            on_outage: OnOutage::default(),
            key: None,
            value: Some(PartRule::default()),
        }
    }

    /// For every topic, with the default settings.
    pub fn usual() -> Self {
        Self::new(Pattern(WildMatch::new("*")), Action::default())
    }

    /// Where the bad records of `topic` go. The prefix keeps them from consumers and ACLs that go by
    /// the start of the topic's name.
    pub fn quarantine_for(&self, topic: &str) -> Arc<str> {
        const NAME_BYTES_MAX: usize = 249;
        self.quarantine_topic.clone().unwrap_or_else(|| {
            let name = format!("{OWN_TOPIC_PREFIX}quarantine.{topic}");
            if name.len() <= NAME_BYTES_MAX {
                return name.into();
            }
            let hash = format!("-{}", hex::encode(&Sha256::digest(topic)[..8]));
            [&name[..name.floor_char_boundary(NAME_BYTES_MAX - hash.len())], &hash].concat().into()
        })
    }

    fn covers(&self, sender: Sender) -> bool {
        let fits = |patterns: &[NamePattern], name: Option<&str>| {
            patterns.is_empty() || name.is_some_and(|name| patterns.iter().any(|pattern| pattern.matches(name)))
        };
        fits(&self.clients, Some(sender.client_id)) && fits(&self.principals, sender.principal)
    }
}

/// A topic name in which `*` stands for any run of characters.
#[derive(Debug, Clone, PartialEq)]
pub struct Pattern(WildMatch);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A regular expression would silently match nothing, and so guard nothing.
        if text.is_empty() || !text.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-*".contains(letter)) {
            return Err(format!(
                "{text:?} can match no topic: use letters, digits, `.`, `_`, `-` and the wildcard `*`"
            ));
        }
        Ok(Self(WildMatch::new(text)))
    }
}

impl Pattern {
    pub fn matches(&self, topic: &str) -> bool {
        self.0.matches(topic)
    }

    pub fn exact_name(&self) -> Option<String> {
        Some(self.0.pattern()).filter(|text| !text.contains('*'))
    }
}

#[derive(Debug)]
pub struct Rules {
    rules: Vec<Rule>,
    /// The rules for each exact name, so that a thousand names cost no more than one.
    exact: HashMap<String, Vec<usize>>,
    wildcards: Vec<usize>,
    exempt: Vec<Pattern>,
    quarantine_topics: HashSet<Arc<str>>,
    pub refusal_scope: RefusalScope,
}

impl Rules {
    /// `exempt` replaces [`DEFAULT_EXEMPT`].
    pub fn new(rules: Vec<Rule>, exempt: Option<Vec<Pattern>>) -> Self {
        let (mut exact, mut wildcards) = (HashMap::new(), Vec::new());
        for (index, rule) in rules.iter().enumerate() {
            match rule.pattern.exact_name() {
                Some(name) => exact.entry(name).or_insert_with(Vec::new).push(index),
                None => wildcards.push(index),
            }
        }
        let exempt =
            exempt.unwrap_or_else(|| DEFAULT_EXEMPT.iter().map(|text| Pattern(WildMatch::new(text))).collect());
        let quarantine_topics = rules.iter().filter_map(|rule| rule.quarantine_topic.clone()).collect();
        Self { rules, exact, wildcards, exempt, quarantine_topics, refusal_scope: RefusalScope::default() }
    }

    /// The first rule that covers a topic and a sender, unless it is `off`.
    pub fn guarding(&self, topic: &str, sender: Sender) -> Option<&Rule> {
        self.first(topic, |rule| rule.covers(sender)).filter(|rule| rule.action != Action::Off)
    }

    /// The first rule for a topic of which `fits` holds.
    pub fn first(&self, topic: &str, fits: impl Fn(&Rule) -> bool) -> Option<&Rule> {
        let exact = self.exact.get(topic).into_iter().flatten().copied().find(|&index| fits(&self.rules[index]));
        let wildcard = (self.wildcards.iter().copied())
            .take_while(|&index| exact.is_none_or(|exact| index < exact))
            .find(|&index| self.rules[index].pattern.matches(topic) && fits(&self.rules[index]))
            .filter(|_| !self.exempt.iter().any(|pattern| pattern.matches(topic)));
        wildcard.or(exact).map(|index| &self.rules[index])
    }

    pub fn all(&self) -> &[Rule] {
        &self.rules
    }

    pub fn any_quarantines(&self) -> bool {
        self.rules.iter().any(|rule| rule.action == Action::Quarantine)
    }

    /// Whether only the proxy may write a topic.
    pub fn is_own(&self, topic: &str) -> bool {
        topic.starts_with(OWN_TOPIC_PREFIX) || self.quarantine_topics.contains(topic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn action_on(topic: &str, rules: &[(&str, Action)]) -> Option<Action> {
        let rules = rules.iter().map(|(pattern, action)| Rule::new(pattern.parse().unwrap(), *action)).collect();
        Rules::new(rules, None).guarding(topic, Sender::default()).map(|rule| rule.action)
    }

    #[test]
    fn the_first_match_wins() {
        let rules = [("a.b", Action::Off), ("a.*", Action::Report), ("a.c", Action::Reject), ("*", Action::Reject)];
        assert_eq!(action_on("a.b", &rules), None);
        assert_eq!(action_on("a.c", &rules), Some(Action::Report));
        assert_eq!(action_on("axc", &rules), Some(Action::Reject));
        assert_eq!(action_on("axc", &rules[..3]), None);
    }

    #[test]
    fn other_senders_fall_to_the_next_rule() {
        let rule = |pattern: &str, action| Rule::new(pattern.parse().unwrap(), action);
        let by_client = Rule { clients: vec![NamePattern::new("shop-*")], ..rule("orders", Action::Reject) };
        let by_principal = Rule { principals: vec![NamePattern::new("mirror")], ..rule("*", Action::Off) };
        let rules = Rules::new(vec![by_client, by_principal, rule("orders", Action::Report)], None);
        let action =
            |client_id, principal| rules.guarding("orders", Sender { client_id, principal }).map(|rule| rule.action);
        assert_eq!(action("shop-1", Some("mirror")), Some(Action::Reject));
        assert_eq!(action("other", Some("mirror")), None);
        assert_eq!([action("other", Some("alice")), action("mirror", None)], [Some(Action::Report); 2]);
    }

    #[test]
    fn a_long_quarantine_name_is_cut_and_stays_distinct() {
        let rule = Rule::new("*".parse().unwrap(), Action::Quarantine);
        assert_eq!(&*rule.quarantine_for("orders"), "_schemagate.quarantine.orders");
        let [first, second] = ["1", "2"].map(|end| rule.quarantine_for(&("a".repeat(248) + end)));
        assert!(first != second && first.len() == 249);
    }

    #[test]
    fn an_exempt_topic_is_guarded_only_by_name() {
        let rules = [("*", Action::Reject), ("app-store-changelog", Action::Report)];
        for topic in ["__debezium-heartbeat.shop", "schema-changes.shop", "connect-offsets", "mm2-offsets.eu.internal"]
        {
            assert_eq!(action_on(topic, &rules), None, "{topic}");
        }
        for topic in ["shop.public.orders", "connection-status", "devices.heartbeats"] {
            assert_eq!(action_on(topic, &rules), Some(Action::Reject), "{topic}");
        }
        assert_eq!(action_on("app-store-changelog", &rules), Some(Action::Report));
    }
}
