//! The plugin contract, from its WIT.

use wit_parser::{Docs, Function, Resolve, Type, TypeDef, TypeDefKind};

use super::{code, prose, repository, table};

const VERSION: &str = "1.1.0";

fn docs(docs: &Docs) -> String {
    prose(docs.contents.as_deref().unwrap_or_default())
}

fn name_of(wit: &Resolve, kind: &Type) -> String {
    match kind {
        Type::Id(id) => {
            wit.types[*id].name.clone().unwrap_or_else(|| shape_of(wit, &wit.types[*id].kind))
        }
        primitive => format!("{primitive:?}").to_lowercase(),
    }
}

fn shape_of(wit: &Resolve, kind: &TypeDefKind) -> String {
    let or_nothing = |own: &Option<Type>| own.as_ref().map_or("_".into(), |own| name_of(wit, own));
    match kind {
        TypeDefKind::Type(inner) => name_of(wit, inner),
        TypeDefKind::List(inner) => format!("list<{}>", name_of(wit, inner)),
        TypeDefKind::Option(inner) => format!("option<{}>", name_of(wit, inner)),
        TypeDefKind::Result(own) => {
            format!("result<{}, {}>", or_nothing(&own.ok), or_nothing(&own.err))
        }
        TypeDefKind::Tuple(own) => {
            format!(
                "tuple<{}>",
                Vec::from_iter(own.types.iter().map(|each| name_of(wit, each))).join(", ")
            )
        }
        other => other.as_str().into(),
    }
}

fn describe_function(wit: &Resolve, function: &Function) -> String {
    let parameters =
        function.params.iter().map(|own| format!("{}: {}", own.name, name_of(wit, &own.ty)));
    let result = function.result.map_or(String::new(), |own| format!(" -> {}", name_of(wit, &own)));
    let (name, parameters) = (&function.name, Vec::from_iter(parameters).join(", "));
    format!(
        "\n### Function `{name}`\n\n`{name}({parameters}){result}`\n\n{}\n",
        docs(&function.docs)
    )
}

fn describe_type(wit: &Resolve, name: &str, definition: &TypeDef) -> String {
    let row = |name: &str, kind: Option<&Type>, own: &Docs| {
        [code(name), kind.map_or(String::new(), |kind| code(&name_of(wit, kind))), docs(own)]
    };
    let (title, rows) = match &definition.kind {
        TypeDefKind::Record(own) => (
            "Field",
            own.fields.iter().map(|each| row(&each.name, Some(&each.ty), &each.docs)).collect(),
        ),
        TypeDefKind::Variant(own) => (
            "Case",
            own.cases.iter().map(|each| row(&each.name, each.ty.as_ref(), &each.docs)).collect(),
        ),
        TypeDefKind::Enum(own) => {
            ("Case", own.cases.iter().map(|each| row(&each.name, None, &each.docs)).collect())
        }
        _ => ("", Vec::new()),
    };
    let shape = code(&shape_of(wit, &definition.kind));
    format!(
        "\n### Type `{name}`\n\n{shape}. {}\n{}",
        docs(&definition.docs),
        table([title, "Type", "Meaning"], &rows)
    )
}

pub(super) fn page() -> String {
    let mut wit = Resolve::new();
    let (package, _) = wit.push_dir(repository().join("wit").join(VERSION)).unwrap();
    let mut page = format!(
        "# The plugin contract\n\nThis page lists every interface of `berth:plugin@{VERSION}`, which the SDKs wrap. \
         [Writing a plugin](../plugins.md) is the place to start.\n"
    );
    for (name, id) in &wit.packages[package].interfaces {
        let interface = &wit.interfaces[*id];
        page += &format!("\n## Interface `{name}`\n\n{}\n", docs(&interface.docs));
        page.extend(interface.functions.values().map(|each| describe_function(&wit, each)));
        for (name, id) in &interface.types {
            let definition = &wit.types[*id];
            let is_borrowed = matches!(definition.kind, TypeDefKind::Type(Type::Id(other)) if wit.types[other].name.as_ref() == Some(name));
            if !is_borrowed {
                page += &describe_type(&wit, name, definition);
            }
        }
    }
    page
}
