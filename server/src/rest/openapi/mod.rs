//! `/openapi.json`: what the handlers declare about themselves, with what holds for all of them.

pub mod parameters;
pub mod programs;
pub mod schemas;

use std::sync::LazyLock;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa::openapi::path::Parameter;
use utoipa::openapi::schema::SchemaType;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, RefOr, ResponseBuilder, Schema};
use utoipa::{OpenApi, ToSchema};

use super::call::Call;
use super::documents::to_json;
use super::problem::{self, Answer};
use super::query::Query;
use super::{arrays, changes, compute, ops, status};

#[derive(OpenApi)]
#[openapi(
    info(title = "arrayd", description = "NumPy over the network: send a program of array ops, and read its results."),
    tags(
        (name = "Compute", description = "Programs of NumPy ops, on inputs or on stored arrays."),
        (name = "Ops", description = "The catalogue, and calls of a single op."),
        (name = "Programs", description = "Published programs, which are called with their inputs alone."),
        (name = "Arrays", description = "Stored and mounted arrays."),
        (name = "Backups", description = "Backups of the stored arrays and the published programs."),
        (name = "Server", description = "The version, probes, metrics and this document."),
    ),
    paths(
        compute::run, compute::run_link, compute::plan,
        ops::list, ops::describe, ops::call,
        arrays::list, arrays::renew, arrays::delete_prefix, changes::put, changes::patch, arrays::get, changes::delete,
        arrays::describe,
        super::programs::list, super::programs::describe, super::programs::publish, super::programs::call,
        super::programs::delete,
        super::backup::get, super::backup::put,
        status::usage, status::version, status::health, status::readiness, status::metrics, serve,
    ),
    components(schemas(problem::Document, schemas::Format, schemas::Device, schemas::Results, schemas::Binary)),
    security((), ("token" = [])),
)]
struct Api;

/// This document.
#[utoipa::path(
    get, path = "/openapi.json", tag = "Server", operation_id = "openapi",
    responses((status = OK, description = "An OpenAPI 3.1 document.", body = Object)),
)]
pub async fn serve(call: Call) -> Answer {
    static GENERAL: LazyLock<utoipa::openapi::OpenApi> = LazyLock::new(document);
    Query::of(&call.uri)?.finish()?;
    let published = call.engine.programs("");
    let bytes = published.iter().map(|program| programs::bytes(program)).sum();
    let _building = call.engine.memory().charge(bytes)?;
    let text = crate::tasks::bulk(bytes, || {
        let mut api = GENERAL.clone();
        programs::add(&mut api, &published);
        to_json(&api)
    });
    Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
}

fn document() -> utoipa::openapi::OpenApi {
    let mut api = Api::openapi();
    // The derive takes the crate's licence, and it names none.
    api.info.license = None;
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", token);
    let refusal = |description: &str| {
        let problem = Content::new(Some(Ref::from_schema_name(problem::Document::name())));
        ResponseBuilder::new().description(description).content(problem::MEDIA_TYPE, problem).build().into()
    };
    for item in api.paths.paths.values_mut() {
        if let (Some(post), Some(put)) = (&item.post, &mut item.put)
            && put.operation_id == post.operation_id
        {
            put.operation_id = post.operation_id.as_ref().map(|id| format!("{id}_by_put"));
            put.summary = Some("The same as `POST`, for `curl -T`.".to_owned());
            put.description = None;
        }
        let operations = [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.parameters.iter_mut().flatten().for_each(as_text);
            let responses = &mut operation.responses.responses;
            responses.insert("4XX".to_owned(), refusal("The request is refused, and `code` says why."));
            responses
                .insert("5XX".to_owned(), refusal("The server is busy, full or out of time. Retry a 503."));
        }
    }
    api
}

/// A parameter is text, so it is never null, and a count has no width. The derive says otherwise.
fn as_text(parameter: &mut RefOr<Parameter>) {
    if let RefOr::T(Parameter { schema: Some(RefOr::T(Schema::Object(schema))), .. }) = parameter {
        schema.format = None;
        if let SchemaType::Array(types) = &schema.schema_type {
            schema.schema_type = types[0].clone().into();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn the_document_has_every_route_and_no_other() {
        let routed: BTreeSet<_> =
            super::super::routes().iter().map(|(path, _)| path.replace('*', "")).collect();
        assert_eq!(super::document().paths.paths.into_keys().collect::<BTreeSet<_>>(), routed);
    }
}
