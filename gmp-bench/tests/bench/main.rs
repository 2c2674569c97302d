//! gmp-bench, as a library and as a command.

mod ab;
mod command;
mod lab;
mod output;
mod program;
mod replay;
mod report;
mod sim;
mod stress;
mod trace;
mod workloads;

/// The pieces of text in an SVG, which must be well formed.
fn texts_of(svg: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    assert!(document.root_element().has_tag_name("svg"));
    let texts = document
        .descendants()
        .filter(|node| node.has_tag_name("text"));
    Vec::from_iter(texts.map(|node| node.text().unwrap_or_default().trim().to_owned()))
}
