//! The rules of `docs/internals/architecture.md` that the compiler does not enforce.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Ident, UseTree};

/// Each may import only those before it.
const LAYERS: [&str; 13] = [
    "text", "api", "manifest", "redact", "kubeadm", "revision", "protocol", "node", "engine", "common", "kinds",
    "runtime", "cli",
];
const RECONCILERS: [&str; 5] = ["node_status", "revision", "installer", "prune", "guard"];

type Segments = Vec<String>;

/// What one file names, with every path of this crate made to start at `crate`.
#[derive(Default)]
struct Names {
    module: Segments,
    paths: Vec<Segments>,
    identifiers: BTreeSet<String>,
    /// Each with its number of arguments, which tells reading a condition from setting one. Fields have none.
    methods: BTreeSet<(String, usize)>,
}

impl Names {
    fn of(module: &str, source: &str) -> Self {
        let mut names = Self { module: module.split("::").map(String::from).collect(), ..Self::default() };
        names.visit_file(&syn::parse_file(source).unwrap());
        names
    }

    fn add(&mut self, mut path: Segments) {
        let ups = path.iter().take_while(|segment| *segment == "super").count();
        if ups > 0 {
            path.splice(..ups, self.module[..self.module.len() - ups].iter().cloned());
        }
        self.paths.push(path);
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |ident: &Ident| [prefix, &[ident.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(with(&name.ident)),
            UseTree::Rename(rename) => self.add(with(&rename.ident)),
            UseTree::Glob(_) => self.add(prefix.to_vec()),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_tree(prefix, tree)),
        }
    }
}

impl Visit<'_> for Names {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(&[], &item.tree);
        visit::visit_item_use(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.module.pop();
    }

    fn visit_ident(&mut self, ident: &Ident) {
        self.identifiers.insert(ident.to_string());
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        self.methods.insert((call.method.to_string(), call.args.len()));
        visit::visit_expr_method_call(self, call);
    }

    /// Most macros here take expressions.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<syn::Expr, syn::Token![,]>::parse_terminated);
        arguments.iter().flatten().for_each(|argument| self.visit_expr(argument));
        visit::visit_macro(self, call);
    }

    fn visit_member(&mut self, member: &syn::Member) {
        if let syn::Member::Named(field) = member {
            self.methods.insert((field.to_string(), 0));
        }
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn is_reconciler(folder: &str) -> bool {
    source().join("kinds/static_pod_set").join(folder).is_dir()
}

/// The rules that a module breaks.
fn breaches(module: &str, text: &str) -> BTreeSet<&'static str> {
    let names = Names::of(module, text);
    let here: Vec<&str> = module.split("::").skip(1).collect();
    let rank = |layer: &str| LAYERS.iter().position(|known| *known == layer);
    let mut rules = vec![(rank(here[0]).is_none(), "every folder is a layer")];
    for path in &names.paths {
        match (&here[..], &path.iter().map(String::as_str).collect::<Vec<_>>()[..]) {
            (["kinds", "static_pod_set", own, ..], ["crate", "kinds", "static_pod_set", other, ..]) => {
                rules.push((own != other && is_reconciler(other), "only the set's mod.rs imports a reconciler"))
            }
            (["kinds", own, ..], ["crate", "kinds", other, ..]) => rules.push((own != other, "kinds stand apart")),
            ([own, ..], ["crate", other, ..]) => {
                rules.push((rank(other) > rank(own), "imports run one way"));
                rules.push((*other == "node" && !["node", "cli"].contains(own), "only cli imports node"));
            }
            ([own, ..], ["kube", item, rest @ ..]) => {
                let is_client = ["Client", "Api", "client", "runtime"].contains(item) || rest == ["Api"];
                rules.push((is_client && !["runtime", "cli"].contains(own), "only runtime and cli hold a client"));
            }
            _ => {}
        }
    }
    let names_a_kind = ["StaticPodSet", "RevisionedDeployment", "ControlPlaneSet", "SubjectKind", "NodeStatus"]
        .iter()
        .any(|kind| names.identifiers.contains(*kind));
    rules.push((here[0] == "engine" && names_a_kind, "the engine names no kind"));
    let is_planner = ["kinds", "common"].contains(&here[0]) && !here.starts_with(&["common", "status"]);
    // A view of a Node or a pod reads that object's conditions, which are not ours.
    let is_view = names.identifiers.contains("from_object");
    let reads_conditions = [("condition", 1), ("conditions", 0), ("is_true", 0)]
        .iter()
        .any(|(method, arguments)| names.methods.contains(&((*method).into(), *arguments)));
    rules.push((is_planner && !is_view && reads_conditions, "only the status reconciler reads conditions"));
    rules.into_iter().filter_map(|(is_broken, rule)| is_broken.then_some(rule)).collect()
}

fn modules(folder: &Path, module: &str, found: &mut Vec<(String, String)>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        match path.file_stem().unwrap().to_str().unwrap() {
            "lib" | "main" => {}
            name if path.is_dir() => modules(&path, &format!("{module}::{name}"), found),
            "mod" => found.push((module.into(), fs::read_to_string(&path).unwrap())),
            name => found.push((format!("{module}::{name}"), fs::read_to_string(&path).unwrap())),
        }
    }
}

#[test]
fn the_source_keeps_the_rules() {
    let mut found = Vec::new();
    modules(&source(), "crate", &mut found);
    let layers: BTreeSet<&str> = found.iter().map(|(module, _)| module.split("::").nth(1).unwrap()).collect();
    assert_eq!(layers, LAYERS.into());
    assert!(RECONCILERS.iter().all(|folder| is_reconciler(folder)));
    let broken = found.iter().map(|(module, text)| (module, breaches(module, text)));
    assert_eq!(broken.filter(|(_, rules)| !rules.is_empty()).collect::<Vec<_>>(), []);
}

#[test]
fn each_rule_catches_its_breach() {
    for (module, text, rule) in [
        ("crate::helpers", "", "every folder is a layer"),
        ("crate::api::spec", "use crate::{text, revision::Content};", "imports run one way"),
        ("crate::engine::plan", "fn f() { super::super::common::id(); }", "imports run one way"),
        ("crate::api", "fn f() { format!(\"{}\", crate::common::id()); }", "imports run one way"),
        ("crate::kinds::deployment", "fn f() { status.conditions; }", "only the status reconciler reads conditions"),
        ("crate::runtime", "use crate::node::Disk;", "only cli imports node"),
        ("crate::kinds::deployment::prune", "use super::super::static_pod_set::PODS;", "kinds stand apart"),
        (
            "crate::kinds::static_pod_set::prune",
            "use super::guard::drift;",
            "only the set's mod.rs imports a reconciler",
        ),
        ("crate::node", "fn f(_: kube::Client) {}", "only runtime and cli hold a client"),
        ("crate::engine", "use crate::api::StaticPodSet;", "the engine names no kind"),
        ("crate::common::revisions", "fn f() { set.condition(A); }", "only the status reconciler reads conditions"),
    ] {
        assert_eq!(breaches(module, text), [rule].into(), "{module}: {text}");
    }
}
