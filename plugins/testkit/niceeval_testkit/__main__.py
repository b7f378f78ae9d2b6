from niceeval_testkit.command import scripted_model

scripted_model()
