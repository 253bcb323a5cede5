//! CEL, as policies and device selectors write it.
#![no_main]

use berth_expressions::{Expression, Scope, Value};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(expression) = Expression::parse(text) {
        let names = Value::list(["a", "é"].map(Value::string));
        let object = Value::map(vec![(Value::string("names"), names)]);
        expression.evaluate(&Scope::new(vec![("object", object)]).with_max_cost(10_000));
    }
});
