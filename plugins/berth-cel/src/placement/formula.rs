//! An expression made ready for one pod, so that it is cheap to work out for each node.
//!
//! The interpreter takes microseconds for any expression. So it runs once for each part that does not
//! read the node, and once for each value of the labels that a part reads. Only arithmetic and logic
//! on the node's numbers are done here. Whatever is unusual goes back to the interpreter.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use cel::common::ast::operators::*;
use cel::common::ast::{CallExpr, Expr};
use cel::{Context, ExecutionError, IdedExpr, Value};

use super::numbers::explain;
use super::syntax::{field_of, is_name, mentions, parts};
use super::variables::{self, Candidate};

/// Enough for a label that each node has its own value of, on all but the largest clusters.
const MAX_REMEMBERED: usize = 20_000;

/// What an expression gives.
#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Double(f64),
    Text(Arc<String>),
    Error(Rc<String>),
    /// Another kind of value, or one that only the interpreter can work out.
    Other,
}

/// What a part has given.
#[derive(Default)]
struct Values {
    by_texts: BTreeMap<String, Scalar>,
    /// By node id, with the node's revision. This spares even the reading of its labels.
    by_node: Vec<(Option<u64>, Scalar)>,
}

type Remembered = Rc<RefCell<Values>>;

/// Keeps that from one pod to the next, by the part's id, for parts that read nothing but the node.
#[derive(Default)]
pub struct Cache(RefCell<BTreeMap<u64, Remembered>>);

pub enum Formula<'a> {
    Fixed(Scalar),
    Number(variables::ReadNumber),
    ByTexts(ByTexts<'a>),
    Interpreted(&'a IdedExpr),
    Unary(Unary, Box<Self>),
    Binary(Binary, Box<[Self; 2]>),
    /// `&&` if the operand that settles it is false, and else `||`.
    Logical {
        settling: bool,
        operands: Box<[Self; 2]>,
    },
    Conditional(Box<[Self; 3]>),
    /// Two ways to the same value. The second is for where the first gives [`Scalar::Other`].
    Either(Box<[Self; 2]>),
}

#[derive(Clone, Copy)]
pub enum Unary {
    Not,
    Negate,
    ToDouble,
}

#[derive(Clone, Copy)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Compare(fn(Ordering) -> bool),
}

/// A part that reads the node only for its name or for some of its labels.
pub struct ByTexts<'a> {
    part: &'a IdedExpr,
    texts: Vec<NodeText>,
    remembered: Remembered,
    /// Reused, so that a lookup allocates nothing.
    key: RefCell<String>,
}

enum NodeText {
    Name,
    Label(String),
}

impl<'a> Formula<'a> {
    /// `with_pod` has every variable but the node.
    pub fn new(part: &'a IdedExpr, with_pod: &Context, cache: &Cache) -> Self {
        if !mentions(part, "node") {
            return Self::Fixed(Scalar::of(part, with_pod));
        }
        if let Some(read) = field_of(part, "node").and_then(variables::node_number) {
            return Self::Number(read);
        }
        let mut texts = Vec::new();
        let of_operands = || Self::of_operands(part, with_pod, cache);
        if !find_texts(part, with_pod, &mut texts) {
            return of_operands().unwrap_or(Self::Interpreted(part));
        }
        let by_texts = |remembered| {
            Self::ByTexts(ByTexts { part, texts, remembered, key: RefCell::default() })
        };
        if !mentions(part, "pod") && !mentions(part, "now") {
            return by_texts(cache.0.borrow_mut().entry(part.id).or_default().clone());
        }
        // Its values hold for this pod only, but those of an operand may hold for all.
        let for_this_pod = by_texts(Remembered::default());
        match of_operands() {
            Some(in_parts) => Self::Either([in_parts, for_this_pod].into()),
            None => for_this_pod,
        }
    }

    /// `None` unless the part is an operator that is worked out here.
    fn of_operands(part: &'a IdedExpr, with_pod: &Context, cache: &Cache) -> Option<Self> {
        let Expr::Call(CallExpr { func_name, target: None, args }) = &part.expr else {
            return None;
        };
        let new = |operand| Self::new(operand, with_pod, cache);
        Some(match (func_name.as_str(), &args[..]) {
            (LOGICAL_NOT, [only]) => Self::Unary(Unary::Not, new(only).into()),
            (NEGATE, [only]) => Self::Unary(Unary::Negate, new(only).into()),
            ("double", [only]) => Self::Unary(Unary::ToDouble, new(only).into()),
            (name @ (LOGICAL_AND | LOGICAL_OR), [left, right]) => Self::Logical {
                settling: name == LOGICAL_OR,
                operands: [new(left), new(right)].into(),
            },
            (CONDITIONAL, [condition, then, otherwise]) => {
                Self::Conditional([new(condition), new(then), new(otherwise)].into())
            }
            (name, [left, right]) if let Some(operator) = Binary::named(name) => {
                Self::Binary(operator, [new(left), new(right)].into())
            }
            _ => return None,
        })
    }

    /// Most operands are leaves, and so need no call.
    #[inline(always)]
    pub fn value(&self, with_pod: &Context, node: &Candidate) -> Scalar {
        match self {
            Self::Fixed(Scalar::Double(number)) => Scalar::Double(*number),
            Self::Number(read) => read(node),
            _ => self.work_out(with_pod, node),
        }
    }

    fn work_out(&self, with_pod: &Context, node: &Candidate) -> Scalar {
        use Scalar::*;
        match self {
            Self::Fixed(value) => value.clone(),
            Self::Number(read) => read(node),
            Self::ByTexts(own) => own.value(with_pod, node),
            Self::Interpreted(part) => Scalar::on_node(part, with_pod, node),
            Self::Unary(operator, operand) => match (operator, operand.value(with_pod, node)) {
                (Unary::Not, Bool(flag)) => Bool(!flag),
                (Unary::Negate, Int(number)) => number.checked_neg().map_or(Other, Int),
                (Unary::Negate, Double(number)) => Double(-number),
                (Unary::ToDouble, Int(number)) => Double(number as f64),
                (Unary::ToDouble, same @ Double(_)) | (_, same @ Error(_)) => same,
                _ => Other,
            },
            Self::Binary(operator, operands) => {
                operator.apply(operands[0].value(with_pod, node), operands[1].value(with_pod, node))
            }
            Self::Logical { settling, operands } => match operands[0].value(with_pod, node) {
                Bool(left) if left == *settling => Bool(left),
                left => match (left, operands[1].value(with_pod, node)) {
                    (Bool(_), right @ (Bool(_) | Error(_))) => right,
                    (Error(_), Bool(right)) if right == *settling => Bool(right),
                    (left @ Error(_), Bool(_)) => left,
                    _ => Other,
                },
            },
            Self::Either(ways) => match ways[0].value(with_pod, node) {
                Other => ways[1].value(with_pod, node),
                known => known,
            },
            Self::Conditional(parts) => match parts[0].value(with_pod, node) {
                Bool(true) => parts[1].value(with_pod, node),
                Bool(false) => parts[2].value(with_pod, node),
                error @ Error(_) => error,
                _ => Other,
            },
        }
    }
}

impl Scalar {
    /// Kept out of [`Formula::work_out`], each call of which would otherwise pay for its large frame.
    #[inline(never)]
    fn on_node(part: &IdedExpr, with_pod: &Context, node: &Candidate) -> Self {
        Self::of(part, &node.beside(with_pod))
    }

    pub fn of(part: &IdedExpr, context: &Context) -> Self {
        match context.resolve(part) {
            Ok(Value::Bool(flag)) => Self::Bool(flag),
            Ok(Value::Int(number)) => Self::Int(number),
            Ok(Value::Float(number)) => Self::Double(number),
            Ok(Value::String(text)) => Self::Text(text),
            // `&&` and `||` reword this error.
            Ok(_) | Err(ExecutionError::UnexpectedType { .. }) => Self::Other,
            Err(error) => Self::Error(explain(&error).into()),
        }
    }
}

impl Binary {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            ADD => Self::Add,
            SUBSTRACT => Self::Subtract,
            MULTIPLY => Self::Multiply,
            DIVIDE => Self::Divide,
            EQUALS => Self::Compare(Ordering::is_eq),
            NOT_EQUALS => Self::Compare(Ordering::is_ne),
            LESS => Self::Compare(Ordering::is_lt),
            LESS_EQUALS => Self::Compare(Ordering::is_le),
            GREATER => Self::Compare(Ordering::is_gt),
            GREATER_EQUALS => Self::Compare(Ordering::is_ge),
            _ => return None,
        })
    }

    #[inline]
    fn apply(self, left: Scalar, right: Scalar) -> Scalar {
        use Scalar::*;
        let compared = |holds: fn(Ordering) -> bool, left: f64, right: f64| {
            left.partial_cmp(&right).map_or(Other, |order| Bool(holds(order)))
        };
        match (self, left, right) {
            (Self::Add, Double(left), Double(right)) => Double(left + right),
            (Self::Subtract, Double(left), Double(right)) => Double(left - right),
            (Self::Multiply, Double(left), Double(right)) => Double(left * right),
            (Self::Divide, Double(left), Double(right)) => Double(left / right),
            (Self::Add, Int(left), Int(right)) => left.checked_add(right).map_or(Other, Int),
            (Self::Subtract, Int(left), Int(right)) => left.checked_sub(right).map_or(Other, Int),
            (Self::Multiply, Int(left), Int(right)) => left.checked_mul(right).map_or(Other, Int),
            (Self::Divide, Int(left), Int(right)) => left.checked_div(right).map_or(Other, Int),
            (Self::Compare(holds), Int(left), Int(right)) => Bool(holds(left.cmp(&right))),
            (Self::Compare(holds), Double(left), Double(right)) => compared(holds, left, right),
            (Self::Compare(holds), Double(left), Int(right)) => compared(holds, left, right as f64),
            (Self::Compare(holds), Int(left), Double(right)) => compared(holds, left as f64, right),
            (Self::Compare(holds), Text(left), Text(right)) => Bool(holds(left.cmp(&right))),
            (_, Other, _) => Other,
            (_, error @ Error(_), _) | (_, _, error @ Error(_)) => error,
            _ => Other,
        }
    }
}

impl ByTexts<'_> {
    fn value(&self, with_pod: &Context, candidate: &Candidate) -> Scalar {
        let Values { by_texts, by_node } = &mut *self.remembered.borrow_mut();
        let id = candidate.node.id as usize;
        if by_node.len() <= id {
            by_node.resize(id + 1, (None, Scalar::Other));
        }
        if candidate.revision.is_none() || by_node[id].0 != candidate.revision {
            by_node[id] = (candidate.revision, self.look_up(by_texts, with_pod, candidate));
        }
        by_node[id].1.clone()
    }

    #[inline(never)]
    fn look_up(
        &self,
        remembered: &mut BTreeMap<String, Scalar>,
        with_pod: &Context,
        candidate: &Candidate,
    ) -> Scalar {
        let mut key = self.key.borrow_mut();
        key.clear();
        for text in &self.texts {
            // No name or label has either of these characters.
            key.push_str(match text {
                NodeText::Name => &candidate.node.name,
                NodeText::Label(name) => candidate.node.label(name).unwrap_or("\t"),
            });
            key.push('\n');
        }
        if let Some(known) = remembered.get(&*key) {
            return known.clone();
        }
        let value = Scalar::on_node(self.part, with_pod, candidate);
        if remembered.len() < MAX_REMEMBERED {
            remembered.insert(key.clone(), value.clone());
        }
        value
    }
}

/// Adds the texts that the part reads. Returns whether it reads nothing else of the node.
fn find_texts(part: &IdedExpr, with_pod: &Context, texts: &mut Vec<NodeText>) -> bool {
    if let Some(text) = text_read_by(part, with_pod) {
        texts.push(text);
        return true;
    }
    let hides_a_variable = matches!(&part.expr, Expr::Comprehension(each)
        if [Some(&each.iter_var), each.iter_var2.as_ref(), Some(&each.accu_var)]
            .into_iter()
            .flatten()
            .any(|name| variables::NAMES.contains(&name.as_str())));
    !hides_a_variable
        && !is_name(part, "node")
        && parts(part).into_iter().all(|inner| find_texts(inner, with_pod, texts))
}

/// For `node.name`, and for each way to read or test one label.
fn text_read_by(part: &IdedExpr, with_pod: &Context) -> Option<NodeText> {
    let is_labels = |own: &IdedExpr| field_of(own, "node") == Some("labels");
    match &part.expr {
        _ if field_of(part, "node") == Some("name") => Some(NodeText::Name),
        Expr::Select(select) if is_labels(&select.operand) => {
            Some(NodeText::Label(select.field.clone()))
        }
        Expr::Call(call) => match (call.func_name.as_str(), &call.args[..]) {
            (INDEX | OPT_INDEX | OPT_SELECT, [labels, key]) | (IN, [key, labels])
                if is_labels(labels) && is_fixed(key) =>
            {
                match with_pod.resolve(key) {
                    Ok(Value::String(name)) => Some(NodeText::Label(name.to_string())),
                    _ => None,
                }
            }
            _ => None,
        },
        _ => None,
    }
}

/// Whether it names nothing but the pod, so neither the node nor a macro's variable.
fn is_fixed(part: &IdedExpr) -> bool {
    match &part.expr {
        Expr::Ident(name) => name == "pod",
        _ => parts(part).into_iter().all(is_fixed),
    }
}
