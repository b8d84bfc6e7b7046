from setuptools import find_packages, setup

# The rest is in setup.cfg, which cannot both find packages and add one from another folder.
setup(
    packages=[*find_packages(include=['mmbatch', 'mmbatch.*']), 'mmbatch.configs'],
    package_dir={'mmbatch': 'mmbatch', 'mmbatch.configs': 'configs'},
)
