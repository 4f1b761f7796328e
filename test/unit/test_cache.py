from vpr_audit_ros.storage.cache import code_version


def test_the_key_follows_the_code_and_not_its_file_names(tmp_path):
    def version(tree, files):
        for name, text in files.items():
            (tmp_path / tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / tree / name).write_text(text)
        return code_version(tmp_path / tree)

    first = version("first", {"a.py": "x = 1", "b.py": "y = 2"})
    assert version("moved", {"deep/down/z.py": "x = 1", "b.py": "y = 2"}) == first
    assert version("edited", {"deep/down/z.py": "x = 3", "b.py": "y = 2"}) != first
