from crawl_pipeline.assets.analyses import analysis_materialisation
from crawl_pipeline.assets.names import Names
from crawl_pipeline.dataset.analyses.results import WaveResults
from crawl_pipeline.demo.answers import page
from tests.dataset.removal.studies import crawled, delete, forget, prune


def test_the_sensor_records_removals_and_a_deleted_waves_name_is_free(web, study, deploy):
    web.site("a.test", {"/": page("A")})
    deployment = deploy(trial := study(["a.test", "gone.test"]))
    instance = deployment.instance
    for wave in ("w1", "w2"):
        trial.crawl(wave)
    deployment.settle()
    forget(trial, "a.test")
    prune(trial, "w2")
    delete(trial, "w1")
    assert deployment.due() == deployment.due() == []
    assert instance.get_dynamic_partitions("trial_waves") == ["w2"]
    asset = deployment.materialisation("attrition_report").asset_key
    seen = [each.asset_observation for each in instance.fetch_observations(asset, 20, ascending=True).records]
    expected = [("w2", "forget"), (None, "forget"), ("w2", "prune"), (None, "prune"), (None, "delete")]
    assert [(each.partition, each.metadata["removal"].value) for each in seen] == expected

    assert deployment.start(wave="w1").success
    assert [result.success for result in deployment.settle()] == [True] * 2
    assert deployment.materialisation("wave_comparison").partition == "w1"
    assert instance.get_dynamic_partitions("trial_waves") == ["w2", "w1"]


def test_the_event_log_is_given_no_words_of_a_page(web, study):
    trial = crawled(study, web, ["w1"], analysed=True, shards=1)
    results = WaveResults(trial.context().store, trial.wave().manifest)
    metadata = analysis_materialisation(Names(trial.context().study), results, results.get("words")).metadata
    assert "PRIVATE" not in str(metadata) and "public" not in str(metadata)
    assert "ValueError" in metadata["first_errors"].value and "long" in metadata["preview"].value
