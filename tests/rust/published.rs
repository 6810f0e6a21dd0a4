//! Publishing and calling programs.

use arrayd_client::ndarray::{Array2, array};
use arrayd_client::{DType, Definition, ErrorCode, Input, Request};

use crate::server::Server;

#[tokio::test]
async fn a_program_is_called_with_small_and_large_inputs() {
    let (_server, client) = Server::start(&[]).await;
    let definition = Definition::new("x @ w * gain")
        .input(Input::new("x").dtype(DType::Float32).shape([None, Some(2)]))
        .input(Input::new("w").default_tensor(array![1f32, 10.0]))
        .input(Input::new("gain").dtype(DType::Float32).default_value(2))
        .summary("Scores rows.");
    let published = client.publish("scores", definition).await.unwrap();
    assert_eq!((published.version, &*published.summary), (1, "Scores rows."));
    assert_eq!(published.inputs[0].shape, Some(vec![None, Some(2)]));
    assert_eq!(
        published.inputs[1].default.as_ref().unwrap().view::<f32>().unwrap(),
        array![1.0, 10.0].into_dyn()
    );

    let small = Request::call("scores", None).input("x", array![[1.0, 2.0]]);
    assert_eq!(client.eval(small).await.unwrap().view::<f32>().unwrap(), array![42.0].into_dyn());
    let large =
        Request::call("scores", Some(1)).input("x", Array2::<f32>::ones((200_000, 2))).value("gain", 3);
    assert_eq!(
        client.eval(large).await.unwrap().to_array::<f32>().unwrap().into_iter().collect::<Vec<_>>(),
        [33.0; 200_000]
    );

    let refused = async |request| client.run(request).await.unwrap_err().code();
    assert_eq!(
        refused(Request::call("scores", None).input("x", array![1.0])).await,
        ErrorCode::InvalidArgument
    );
    assert_eq!(refused(Request::call("scores", None).outputs(["w"])).await, ErrorCode::InvalidArgument);
    assert_eq!(refused(Request::call("scores", Some(2))).await, ErrorCode::NotFound);
    assert_eq!(
        client.plan(Request::call("scores", None)).await.unwrap_err().code(),
        ErrorCode::InvalidArgument
    );
}

#[tokio::test]
async fn versions_are_listed_described_and_dropped() {
    let (_server, client) = Server::start(&[]).await;
    for (name, text) in [("a/p", r#"{"expr": "1"}"#), ("a/p", r#"{"expr": "2"}"#), ("b", r#"{"expr": "3"}"#)]
    {
        client.publish(name, Definition::from_json(text.as_bytes()).unwrap()).await.unwrap();
    }
    let listed = client.list_programs("a/").await.unwrap();
    assert_eq!(
        listed.iter().map(|program| (&*program.name, program.version)).collect::<Vec<_>>(),
        [("a/p", 2)]
    );
    let first = client.describe_program("a/p", Some(1)).await.unwrap();
    assert_eq!((first.expr.as_deref(), &first.versions[..]), (Some("1"), &[1, 2][..]));

    client.delete_program("a/p", Some(2)).await.unwrap();
    assert_eq!(client.describe_program("a/p", None).await.unwrap().version, 1);
    client.delete_program("a/p", None).await.unwrap();
    assert_eq!(client.describe_program("a/p", None).await.unwrap_err().code(), ErrorCode::NotFound);
}
